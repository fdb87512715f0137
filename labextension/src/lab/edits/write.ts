import type { ICellModel } from "@jupyterlab/cells";
import type { INotebookModel } from "@jupyterlab/notebook";

/** The part of Yjs's undo manager that we use. JupyterLab has one for the notebook and one for each cell. */
interface UndoManager {
  stopCapturing(): void;
  addTrackedOrigin(origin: unknown): void;
  removeTrackedOrigin(origin: unknown): void;
}

/** Sets the sources of several cells, by id, as one step of the undo history. */
export function writeSources(model: INotebookModel, sources: ReadonlyMap<string, string>): void {
  if (model.readOnly) return;
  const changed = [...model.cells].flatMap((cell) => {
    const source = sources.get(cell.id);
    return source === undefined || source === cell.sharedModel.getSource() ? [] : [{ cell, source }];
  });
  // One transaction of the notebook's is one step for Undo Cell Operation. A cell's own history
  // ignores such a step unless it is told to track it, and then Ctrl+Z in the cell works too.
  const notebook = model.sharedModel;
  const [whole] = undoManagers([notebook]);
  const own = undoManagers(changed.map(({ cell }) => cell.sharedModel)).filter((one) => one !== whole);
  for (const history of [whole, ...own]) history?.stopCapturing();
  for (const history of own) history.addTrackedOrigin(notebook);
  notebook.transact(() => changed.forEach(({ cell, source }) => rewrite(cell, source)));
  for (const history of own) history.removeTrackedOrigin(notebook);
}

function undoManagers(models: object[]): UndoManager[] {
  return models.flatMap((model) => (model as { undoManager?: UndoManager | null }).undoManager ?? []);
}

/** Replaces only the lines that differ, so that the cursor and the earlier undo steps keep their place. */
function rewrite({ sharedModel }: ICellModel, source: string): void {
  const [before, after] = [sharedModel.getSource().split(/(?<=\n)/), source.split(/(?<=\n)/)];
  let start = 0;
  while (before.length > 0 && before[0] === after[0]) {
    start += before.shift()?.length ?? 0;
    after.shift();
  }
  while (before.length > 0 && before.at(-1) === after.at(-1)) {
    before.pop();
    after.pop();
  }
  sharedModel.updateSource(start, start + before.join("").length, after.join(""));
}
