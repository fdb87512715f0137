import { isCodeCellModel } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";
import { KernelMessage } from "@jupyterlab/services";

export const MARK = "memwatch_output";

/** Keeps the widget's saved picture up to date. JupyterLab updates only outputs that this page has made. */
export function followOutputs(panel: NotebookPanel): void {
  const update = (_: unknown, message: KernelMessage.IMessage): void => {
    if (!KernelMessage.isUpdateDisplayDataMsg(message)) return;
    const { data, metadata } = message.content;
    if (!metadata[MARK]) return;
    for (const cell of panel.model?.cells ?? []) {
      if (!isCodeCellModel(cell)) continue;
      for (let index = 0; index < cell.outputs.length; index++) {
        const output = cell.outputs.get(index);
        if (output.metadata[MARK] !== metadata[MARK]) continue;
        // Setting an output marks the notebook as unsaved.
        if (Object.keys(data).some((type) => output.data[type] !== data[type]))
          cell.outputs.set(index, { output_type: "display_data", data, metadata });
      }
    }
  };
  panel.sessionContext.iopubMessage.connect(update, panel);
}
