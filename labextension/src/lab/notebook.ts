import type { NotebookPanel } from "@jupyterlab/notebook";

import type { NotebookActions } from "../view/store";

export function actionsFor({ content: notebook }: NotebookPanel): NotebookActions {
  const indexOf = (cellId: string | null | undefined): number =>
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
      const anchor = indexOf(afterCellId);
      const index = (anchor >= 0 ? anchor : notebook.activeCellIndex) + 1;
      notebook.model?.sharedModel.insertCell(index, {
        cell_type: "code",
        source,
        metadata: { trusted: true },
      });
      goTo(index);
    },
  };
}
