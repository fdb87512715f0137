/** Compares cells with how they ran before the edits, and sums that up. */
import type { ICodeCellModel } from "@jupyterlab/cells";

import type { AppliedEdit, NamedCell, Review } from "../../view/host";
import { isOnlyOurs } from "../../view/runs";
import { firstDifference, isEmpty, outputsOf } from "./outputs";
import type { EditRecord, Rerun } from "./record";

export function earlierOutputs(cells: readonly ICodeCellModel[]): EditRecord["earlier"] {
  // A dirty cell's output is that of other code.
  return cells
    .filter((cell) => cell.executionCount !== null && !isOnlyOurs(cell.sharedModel.getSource()))
    .map((cell) => ({ cellId: cell.id, outputs: cell.isDirty ? null : outputsOf(cell) }));
}

export function compare(record: EditRecord, cell: ICodeCellModel): Rerun["verdict"] {
  if (isOnlyOurs(cell.sharedModel.getSource())) return "silent";
  const [before, after] = [record.earlier.find(({ cellId }) => cellId === cell.id)?.outputs, outputsOf(cell)];
  if (!before || !after) return after && isEmpty(after) ? "silent" : "unknown";
  return firstDifference(before, after) ?? (isEmpty(after) ? "silent" : "same");
}

/** The cells that have yet to run again, of those that ran before or have an edit. */
export function dueCells(
  record: EditRecord,
  edits: readonly AppliedEdit[],
  cells: readonly ICodeCellModel[],
): ICodeCellModel[] {
  const due = new Set([...record.earlier.map(({ cellId }) => cellId), ...editedIds(edits)]);
  for (const { cellId } of record.reruns) due.delete(cellId);
  return cells.filter(({ id }) => due.has(id));
}

export function editedIds(edits: readonly AppliedEdit[]): Set<string> {
  return new Set(edits.flatMap(({ changes }) => changes.map(({ cellId }) => cellId)));
}

export function reviewOf(
  record: EditRecord,
  edits: readonly AppliedEdit[],
  cells: readonly ICodeCellModel[],
  isRunning: boolean,
): Review {
  const byId = new Map(record.reruns.map((rerun) => [rerun.cellId, rerun]));
  const reruns = cells.flatMap((cell, index) => {
    const rerun = byId.get(cell.id);
    return rerun ? [{ ...rerun, name: named(cell, index) }] : [];
  });
  const failed = reruns.find(({ error }) => error !== undefined);
  const others = reruns.filter((rerun) => rerun !== failed);
  const [due, edited] = [dueCells(record, edits, cells), editedIds(edits)];
  return {
    edits,
    earlierRun: record.earlierRun,
    isRunning,
    hasRun: reruns.length > 0,
    haveEditsRun: !due.some(({ id }) => edited.has(id)),
    failure: failed ? { ...failed.name, error: failed.error ?? "", isNew: failed.verdict !== "same" } : null,
    changed: others.flatMap(({ name, verdict }) =>
      typeof verdict === "object" ? { ...name, ...verdict } : [],
    ),
    unchanged: others.filter(({ verdict }) => verdict === "same").length,
    notRerun: due.length,
    notCompared: others.filter(({ verdict }) => verdict === "unknown").length,
  };
}

function named({ id, executionCount }: ICodeCellModel, index: number): NamedCell {
  const label = executionCount === null ? `code cell ${index + 1} from the top` : `cell ${executionCount}`;
  return { cell_id: id, label };
}
