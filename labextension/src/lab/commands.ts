import type { JupyterFrontEnd } from "@jupyterlab/application";
import type { ICommandPalette } from "@jupyterlab/apputils";

import type { NearLimit, Store } from "../view/store";
import type { Settings, Switch } from "./settings";
import type { Sidebar } from "./sidebar";

const OPEN = "memwatch:open";

/** Shows the panel but leaves the focus in the notebook, so that Shift+Enter still runs the next cell. */
export function showPanel(app: JupyterFrontEnd): void {
  void app.commands.execute(OPEN, { takesFocus: false });
}

interface Parts {
  readonly app: JupyterFrontEnd;
  readonly palette: ICommandPalette | null;
  readonly settings: Settings;
  readonly sidebar: Sidebar;
  readonly currentStore: () => Store | undefined;
}

export function addCommands({ app, palette, settings, sidebar, currentStore }: Parts): void {
  const isEnabled = (): boolean => currentStore()?.canAct ?? false;
  const toggle = (label: string, name: Switch) => ({
    label,
    isToggled: () => settings.values[name],
    execute: () => settings.toggle(name),
  });

  const nearLimit = (label: string, mode: NearLimit) => {
    const isToggled = (): boolean => currentStore()?.nearLimit === mode;
    return {
      label,
      isEnabled,
      isToggled,
      execute: () => currentStore()?.chooseNearLimit(isToggled() ? "off" : mode),
    };
  };

  const commands = {
    // Notebook 7 closes a panel that is activated while open.
    [OPEN]: {
      label: "Memory Panel",
      execute: ({ takesFocus = true }) => {
        if (!sidebar.isVisible) app.shell.activateById(sidebar.id);
        if (takesFocus) requestAnimationFrame(() => sidebar.node.focus());
      },
    },
    "memwatch:rescan": {
      label: "Scan the Variables Again",
      isEnabled,
      execute: () => currentStore()?.ask("rescan"),
    },
    "memwatch:toggle-guard": nearLimit("Guard Against Running Out of Memory", "stop"),
    "memwatch:toggle-overflow": nearLimit("Overflow to Disk Near the Memory Limit", "disk"),
    "memwatch:toggle-badges": toggle("Show Memory Badges on Cells", "showBadges"),
    "memwatch:toggle-watch-every-notebook": toggle(
      "Watch the Memory of Every Notebook",
      "watchEveryNotebook",
    ),
  };
  for (const [command, options] of Object.entries(commands)) {
    app.commands.addCommand(command, options);
    palette?.addItem({ command, category: "Memory" });
  }
}
