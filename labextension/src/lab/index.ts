/** Hosts the view in JupyterLab 4 and Notebook 7. Use nothing here that JupyterLab 4.0 lacks. */
import { ILayoutRestorer, type JupyterFrontEnd, type JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { INotebookTracker, NotebookActions, type Notebook, type NotebookPanel } from "@jupyterlab/notebook";
import { ISettingRegistry } from "@jupyterlab/settingregistry";
import { IStatusBar } from "@jupyterlab/statusbar";

import { providePlotly } from "../view/chart/plotly";
import { STYLE } from "../view/mount";
import { Badges } from "./badges";
import { addCommands, showPanel } from "./commands";
import labStyle from "./lab.css";
import { machineOf } from "./machine";
import { followOutputs } from "./outputs";
import { Settings } from "./settings";
import { Sidebar } from "./sidebar";
import { StatusGauge } from "./status";
import { Watch } from "./watch";

const ID = "jupyter-memwatch:plugin";

async function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  registry: ISettingRegistry,
  palette: ICommandPalette | null,
  restorer: ILayoutRestorer | null,
  statusBar: IStatusBar | null,
): Promise<void> {
  document.head.append(Object.assign(document.createElement("style"), { textContent: STYLE + labStyle }));
  providePlotly(() => import("plotly.js-basic-dist-min"));
  const machine = machineOf(app, notebooks);
  const sidebar = new Sidebar(machine, () => app.shell.currentWidget?.activate());
  app.shell.add(sidebar, "right", { rank: 900 });
  restorer?.add(sidebar, sidebar.id);

  const settings = new Settings(await registry.load(ID));
  const gauge = new StatusGauge(() => showPanel(app));
  const followed = new WeakMap<Notebook, { watch: Watch; badges: Badges }>();
  const currentWatch = (): Watch | undefined => {
    const panel = notebooks.currentWidget;
    return panel ? followed.get(panel.content)?.watch : undefined;
  };

  const follow = (panel: NotebookPanel): void => {
    let parts = followed.get(panel.content);
    if (!parts) {
      const watch = new Watch(panel, app, machine);
      parts = { watch, badges: new Badges(panel.content, watch.store) };
      followed.set(panel.content, parts);
      followOutputs(panel);
      panel.context.pathChanged.connect(refresh);
    }
    const { watchEveryNotebook, showBadges, badgeMegabytes } = settings.values;
    parts.badges.setThreshold(showBadges ? badgeMegabytes * 1e6 : Infinity);
    if (watchEveryNotebook || (sidebar.isVisible && panel === notebooks.currentWidget)) parts.watch.start();
  };

  const refresh = (): void => {
    notebooks.forEach(follow);
    const store = currentWatch()?.store;
    sidebar.display(notebooks.currentWidget?.context.localPath.split("/").at(-1) ?? "", store);
    // Beside a console or a file, the figure would be taken for that of another kernel.
    const isInFront = app.shell.currentWidget === notebooks.currentWidget;
    gauge.follow(settings.values.showStatus && isInFront ? store : undefined);
  };

  notebooks.widgetAdded.connect(refresh);
  notebooks.currentChanged.connect(refresh);
  app.shell.currentChanged?.connect(refresh);
  sidebar.visibilityChanged.connect(refresh);
  settings.onChange(refresh);
  NotebookActions.executionScheduled.connect((_, { notebook, cell }) =>
    followed.get(notebook)?.watch.submitted(cell.model),
  );
  NotebookActions.executed.connect((_, { notebook, cell, success }) => {
    if (!success) followed.get(notebook)?.watch.failed(cell.model);
  });

  statusBar?.registerStatusItem(ID, {
    item: gauge,
    align: "left",
    rank: 3,
    isActive: () => gauge.active,
    activeStateChanged: gauge.activeChanged,
  });
  addCommands({ app, palette, settings, sidebar, currentStore: () => currentWatch()?.store });
  refresh();
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: ID,
  description: "Shows where a notebook's memory goes, and gets it back.",
  autoStart: true,
  requires: [INotebookTracker, ISettingRegistry],
  optional: [ICommandPalette, ILayoutRestorer, IStatusBar],
  activate,
};

export default plugin;
