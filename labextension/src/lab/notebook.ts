import type { NotebookPanel } from "@jupyterlab/notebook";

import type { NotebookActions } from "../view/store";

export function actionsFor(
  { content: notebook }: NotebookPanel,
  lastRunId: () => string | null,
): NotebookActions {
  const added = new Set<string>();
  const indexOf = (cellId: string | null): number =>
    notebook.widgets.findIndex((cell) => cell.model.id === cellId);
  const goTo = (index: number): void => {
    notebook.deselectAll();
    notebook.activeCellIndex = index;
    notebook.scrollToItem(index, "center").catch(() => undefined); // rejects when a later scroll overtakes it
  };
  return {
    reveal(cellId) {
      const index = indexOf(cellId);
      if (index >= 0) goTo(index);
    },

    insertCode(source, afterCellId) {
      let index = indexOf(afterCellId) + 1;
      if (index === 0) {
        // A `del` must not come ahead of code that we added and that reads the variable.
        const lastAdded = notebook.widgets.findLastIndex((cell) => added.has(cell.model.id));
        const lastRun = indexOf(lastRunId());
        index = Math.max(lastAdded, lastRun >= 0 ? lastRun : notebook.activeCellIndex) + 1;
      }
      const cell = notebook.model?.sharedModel.insertCell(index, {
        cell_type: "code",
        source,
        metadata: { trusted: true },
      });
      if (cell) added.add(cell.id);
      goTo(index);
    },
  };
}
