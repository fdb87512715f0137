/** Combines any of a plan's edits, as `applied` in edits/edit.py does. */
import type { Splice } from "./records";

/** `source` is the cell before any edit, and `splices` are that cell's. */
export function spliced(source: string, splices: readonly Splice[]): string {
  const characters = Array.from(source); // Python counts code points
  const newline = source.includes("\r\n") ? "\r\n" : "\n";
  let [result, done] = ["", 0];
  for (const { start, end, text, names } of joined(splices.toSorted(inOrder))) {
    const filled = names.length > 0 ? text.split("{}").join(names.join(", ")) : text;
    result += characters.slice(done, start).join("") + filled.replace(/\r?\n/g, newline);
    done = end;
  }
  return result + characters.slice(done).join("");
}

function inOrder(a: Splice, b: Splice): number {
  const byText = (first: string, second: string): number => Number(first > second) - Number(first < second);
  return (
    a.start - b.start ||
    a.end - b.end ||
    a.rank - b.rank ||
    byText(a.text, b.text) ||
    byText(a.deletes, b.deletes)
  );
}

/** Equal splices go in once: an import that two edits need, or a `del` for several names. */
function joined(splices: readonly Splice[]): (Splice & { names: string[] })[] {
  const groups: (Splice & { names: string[] })[] = [];
  for (const splice of splices) {
    const last = groups.at(-1);
    const isSame = last?.start === splice.start && last.end === splice.end && last.text === splice.text;
    if (!isSame) groups.push({ ...splice, names: [] });
    if (splice.deletes) groups.at(-1)?.names.push(splice.deletes);
  }
  return groups;
}
