/** Finds which patches the cells still have, and takes them back without touching what was typed since. */
import type { AppliedEdit, Patch } from "../../view/host";
import { merged } from "./merge";

/** Each cell's source, by id. */
export type Texts = ReadonlyMap<string, string>;

export interface Undoing {
  /** Those that are in the cells, oldest first. */
  readonly edits: readonly AppliedEdit[];
  /** The cells without all that can be taken back. */
  readonly texts: Texts;
}

/** `absent` are the ids of patches that were gone at the last look. Only a redo brings those back. */
export function undoing(patches: readonly Patch[], absent: readonly string[], current: Texts): Undoing {
  const edits: AppliedEdit[] = [];
  let texts = current;
  for (const [index, patch] of [...patches.entries()].reverse()) {
    const isRedone = patch.changes.some(({ cellId, after }) => texts.get(cellId) === after);
    if (absent.includes(patch.id) && !isRedone) continue;
    const changes = patch.changes.filter((change) => isIn(change, texts, patches.slice(0, index)));
    if (changes.length === 0) continue;
    const left = { ...patch, changes };
    const undone = without(left, texts);
    edits.unshift({ ...left, isStuck: !undone, canUndoAlone: !!undone && !!without(left, current) });
    texts = undone ?? texts;
  }
  return { edits, texts };
}

/** Null unless the whole patch can go: half of an edit may not run. */
export function without({ changes }: Patch, texts: Texts): Texts | null {
  const result = new Map(texts);
  for (const { cellId, before, after } of changes) {
    const text = merged(after, before, texts.get(cellId) ?? "");
    if (text === null) return null;
    result.set(cellId, text);
  }
  return result;
}

function isIn({ cellId, before, after }: Patch["changes"][number], texts: Texts, earlier: Patch[]): boolean {
  const text = texts.get(cellId);
  const older = earlier.flatMap(({ changes }) => changes).filter((change) => change.cellId === cellId);
  if (text === undefined || text === before || older.some((change) => change.before === text)) return false;
  return merged(after, before, text) !== null || merged(before, after, text) === null;
}
