import type { JupyterFrontEnd } from "@jupyterlab/application";
import { isCodeCellModel, type Cell } from "@jupyterlab/cells";
import { PathExt } from "@jupyterlab/coreutils";
import { NotebookActions as Actions, type NotebookPanel } from "@jupyterlab/notebook";

import { HIDDEN } from "../view/history";
import type { Line, NotebookActions } from "../view/host";
import { showPanel } from "./commands";
import type { PendingCells } from "./pending";
import { sourcesOf } from "./sources";

type Editor = NonNullable<Cell["editor"]>;

/** What opening a file gives. Notebook 7 opens it in another browser tab, and gives no editor. */
type Opened = { revealed?: Promise<void>; content?: { editor?: Editor } } | undefined;

export function actionsFor(
  panel: NotebookPanel,
  pending: PendingCells,
  app: JupyterFrontEnd,
): NotebookActions {
  const notebook = panel.content;
  const added = new Set<string>();
  const indexOf = (cellId: string | null): number =>
    notebook.widgets.findIndex((cell) => cell.model.id === cellId);

  const goTo = async (index: number, at?: Line): Promise<void> => {
    const cell = notebook.widgets[index];
    if (!cell) return;
    if (!panel.isVisible) app.shell.activateById(panel.id);
    notebook.deselectAll();
    notebook.activeCellIndex = index;
    await notebook.scrollToItem(index, "center").catch(() => undefined); // a later scroll may overtake it
    await cell.ready;
    if (at && cell.editor) selectLine(cell.editor, at);
  };

  const openFile = async (path: string, at: Line): Promise<void> => {
    const opened = (await app.commands.execute("docmanager:open", { path, factory: "Editor" })) as Opened;
    await opened?.revealed;
    if (opened?.content?.editor) selectLine(opened.content.editor, at);
  };

  return {
    reveal: (cellId, at) => void goTo(indexOf(cellId), at),

    run(cellId) {
      if (!cellId) return void Actions.runAll(notebook, panel.sessionContext);
      const index = indexOf(cellId);
      if (index < 0) return;
      void goTo(index); // which selects it at once
      void Actions.run(notebook, panel.sessionContext);
    },

    insertCode(source, afterCellId) {
      const cells = notebook.widgets.map(({ model }) => model);
      let above = indexOf(afterCellId);
      if (above < 0) {
        above = cells.findLastIndex(
          (cell) => added.has(cell.id) || (isCodeCellModel(cell) && cell.executionCount !== null),
        );
      }
      // A `del` must not come ahead of code that we added and that reads the variable.
      let index = above < 0 ? cells.length : above + 1;
      while (added.has(cells[index]?.id ?? "")) index++;

      const existing = cells.findIndex(
        (cell, at) =>
          cell.sharedModel.getSource() === source && (added.has(cell.id) || (at >= above && at <= index)),
      );
      if (existing < 0) {
        const cell = { cell_type: "code", source, metadata: { trusted: true } };
        added.add(notebook.model?.sharedModel.insertCell(index, cell).id ?? "");
      }
      void goTo(existing < 0 ? index : existing);
    },

    fileOpener(file, notebookPath) {
      const path = servedPath(file, notebookPath, panel.context.localPath);
      return path === null ? undefined : (at) => void openFile(path, at);
    },

    sources: sourcesOf(panel, pending, app),

    openPanel: () => showPanel(app),
  };
}

/** The notebook's path is known both as the kernel sees it and as the server does, which gives the root. */
function servedPath(file: string, notebookInKernel: string, notebookInServer: string): string | null {
  const folders = notebookInKernel.split(/[\\/]/).slice(0, -notebookInServer.split("/").length);
  const parts = file.split(/[\\/]/);
  if (folders.length === 0 || folders.some((folder, depth) => folder !== parts[depth])) return null;
  const path = PathExt.normalize(parts.slice(folders.length).join("/"));
  return path.startsWith("..") ? null : path;
}

/** Selects the nearest line with that text, and nothing if it has been edited away. */
function selectLine(editor: Editor, { line, source }: Line): void {
  const wanted = source.trim().split("\n")[0]?.split(HIDDEN)[0]?.replace(/…$/, "") ?? "";
  const lines = editor.model.sharedModel.getSource().split("\n");
  const [nearest] = lines
    .map((text, index) => ({ text, index }))
    .filter(({ text }) => text.includes(wanted))
    .sort((a, b) => Math.abs(a.index + 1 - line) - Math.abs(b.index + 1 - line));
  if (!nearest) return;
  const start = { line: nearest.index, column: nearest.text.length - nearest.text.trimStart().length };
  editor.setSelection({ start, end: { line: nearest.index, column: nearest.text.length } });
  editor.revealPosition(start);
}
