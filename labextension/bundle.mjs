// Builds the view once for each host. jupyter-builder then turns lib/ into the prebuilt extension.
import { mkdir, writeFile } from "node:fs/promises";
import { gzipSync } from "node:zlib";

import { build } from "esbuild";

// The style sheets are imported as text, since a widget may be shown inside a shadow root.
const shared = { bundle: true, loader: { ".css": "text" }, target: "es2022", logLevel: "warning" };
const standalone = { ...shared, minify: true, outdir: "../jupyter_memwatch/static" };

/** It travels in the widget's state, which a batch runner saves in the notebook. */
async function compress({ outputFiles: [{ path, contents }] }) {
  await mkdir(standalone.outdir, { recursive: true });
  await writeFile(`${path}.gz`, gzipSync(contents, { level: 9 }));
}

await Promise.all([
  build({ ...standalone, entryPoints: ["src/widget.ts"], format: "esm" }),
  build({ ...standalone, entryPoints: ["src/chart.ts"], format: "esm", write: false }).then(compress),
  build({ ...standalone, entryPoints: ["src/page.ts"], format: "iife" }),
  build({ ...shared, entryPoints: ["src/lab/index.ts"], format: "esm", packages: "external", outdir: "lib" }),
]);
