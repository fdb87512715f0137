/** What is known of a notebook's applied edits, and how that outlasts a reload of the page. */
import type { Difference, Patch } from "../../view/host";
import { KeptInTab } from "../../view/remembered";
import type { WholeRun } from "../../view/runs";
import type { Outputs } from "./outputs";
import type { Texts } from "./undo";

/** How a cell's latest run compares with the one before the edits. */
export interface Rerun {
  readonly cellId: string;
  /** Silent is no output either time. */
  readonly verdict: Difference | "same" | "silent" | "unknown";
  /** What stopped the run here. */
  readonly error?: string;
}

export interface EditRecord {
  readonly earlierRun: WholeRun | null;
  /** The cells that had run before the edits. Their outputs are null where those can't be compared. */
  readonly earlier: readonly { readonly cellId: string; readonly outputs: Outputs | null }[];
  patches: readonly Patch[];
  /** The ids of patches that have been taken back. */
  absent: readonly string[];
  reruns: readonly Rerun[];
  /** The ids of the patches that `reruns` ran with. */
  ranWith: string;
  /** The user went on typing after a whole run, so later runs would show that work and not the edits. */
  isFinal: boolean;
}

interface Saved {
  readonly record: EditRecord;
  readonly cells: readonly { readonly cellId: string; readonly source: string }[];
}

const LARGEST_OUTPUT = 200_000; // characters; a browser keeps about 5 million in all

const records = new KeptInTab<Saved>("applied-edits");
/** Apart, so that Undo is kept even if the outputs don't fit, and so that they are written once. */
const earlierOutputs = new KeptInTab<EditRecord["earlier"]>("outputs-before-edits");

export function saveRecord(path: string, record: EditRecord, texts: Texts): void {
  const earlier = record.earlier.map(({ cellId }) => ({ cellId, outputs: null }));
  const cells = Array.from(texts, ([cellId, source]) => ({ cellId, source }));
  records.set(path, { record: { ...record, earlier }, cells });
}

export function saveOutputs(path: string, { earlier }: EditRecord): void {
  const small = earlier.map((cell) =>
    JSON.stringify(cell).length > LARGEST_OUTPUT ? { ...cell, outputs: null } : cell,
  );
  earlierOutputs.set(path, small);
}

export function deleteRecord(path: string): void {
  records.delete(path);
  earlierOutputs.delete(path);
}

export function loadRecord(path: string, texts: Texts): EditRecord | null {
  const saved = records.get(path);
  if (!saved) return null;
  const record = { ...saved.record, earlier: earlierOutputs.get(path) ?? saved.record.earlier };
  const ids = newIds(saved.cells, texts);
  const renamed = (key: string, value: unknown): unknown =>
    key === "cellId" ? (ids.get(value as string) ?? value) : value;
  return JSON.parse(JSON.stringify(record), renamed) as EditRecord;
}

/** A notebook older than nbformat 4.5 gets new cell ids each time that it is opened. */
function newIds(cells: Saved["cells"], texts: Texts): Map<string, string> {
  const unclaimed = new Map(texts);
  const ids = new Map<string, string>();
  for (const { cellId, source } of cells.filter((cell) => !unclaimed.delete(cell.cellId))) {
    const [id] = [...unclaimed].find(([, text]) => text === source) ?? [];
    if (id !== undefined && unclaimed.delete(id)) ids.set(cellId, id);
  }
  return ids;
}
