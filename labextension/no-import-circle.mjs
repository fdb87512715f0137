// An eslint rule that refuses a circle of imports. Imports of types, and dynamic ones, count too.
import { relative } from "node:path";
import ts from "typescript";

/** Lists the files of ours that a file imports, each with the place of its import. */
function importsOf(file, program) {
  const { importedFiles } = ts.preProcessFile(program.getSourceFile(file)?.text ?? "");
  return importedFiles.flatMap(({ fileName, pos }) => {
    if (!fileName.startsWith(".")) return [];
    const { resolvedModule } = ts.resolveModuleName(fileName, file, program.getCompilerOptions(), ts.sys);
    return resolvedModule ? [{ target: resolvedModule.resolvedFileName, pos }] : [];
  });
}

/** Finds a chain of imports from one file to another, or null. */
function chain(from, to, program, seen) {
  if (from === to) return [to];
  if (seen.has(from)) return null;
  seen.add(from);
  for (const { target } of importsOf(from, program)) {
    const rest = chain(target, to, program, seen);
    if (rest) return [from, ...rest];
  }
  return null;
}

export default {
  create: (context) => ({
    Program(node) {
      const { sourceCode, cwd } = context;
      const { program, esTreeNodeToTSNodeMap } = sourceCode.parserServices;
      const { fileName } = esTreeNodeToTSNodeMap.get(node);
      const seen = new Set();
      for (const { target, pos } of importsOf(fileName, program)) {
        const files = chain(target, fileName, program, seen)?.map((file) => relative(cwd, file));
        const loc = sourceCode.getLocFromIndex(pos);
        if (files) context.report({ loc, message: `This import leads back here: ${files.join(" → ")}` });
      }
    },
  }),
};
