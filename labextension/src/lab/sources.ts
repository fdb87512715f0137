import type { JupyterFrontEnd } from "@jupyterlab/application";
import type { NotebookPanel } from "@jupyterlab/notebook";

import type { Sources } from "../view/host";
import { EditTracker } from "./edits/tracker";
import type { PendingCells } from "./pending";

export function sourcesOf(panel: NotebookPanel, pending: PendingCells, app: JupyterFrontEnd): Sources {
  const applied = EditTracker.of(panel.context);
  return {
    cells: () => pending.cells(),

    applied,

    subscribe(listener) {
      applied.changed.connect(listener);
      return () => applied.changed.disconnect(listener);
    },

    restartAndRunAll: () => void app.commands.execute("notebook:restart-run-all"),
  };
}
