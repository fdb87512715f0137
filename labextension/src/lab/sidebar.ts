import { LabIcon } from "@jupyterlab/ui-components";
import { Signal } from "@lumino/signaling";
import { Widget } from "@lumino/widgets";

import type { Machine } from "../view/host";
import { mount } from "../view/mount";
import { Store } from "../view/store";
import { NO_NOTEBOOK } from "./notices";

export const icon = new LabIcon({
  name: "jupyter-memwatch:icon",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24" fill="none">
    <path class="jp-icon3" stroke="#616161" stroke-width="2" stroke-linecap="round" stroke-linejoin="round"
      d="M5 5h14a2 2 0 0 1 2 2v9a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2zM7 18v3M12 18v3M17 18v3M7 14l3-5 3 4 4-3"/>
  </svg>`,
});

export class Sidebar extends Widget {
  readonly visibilityChanged = new Signal<this, void>(this);
  private readonly heading = Object.assign(document.createElement("span"), { className: "mw-clip" });
  private readonly body = document.createElement("div");
  private readonly nothing: Store;
  private shown: { store: Store; unmount: () => void } | null = null;

  constructor(machine: Machine, leave: () => void) {
    super();
    this.nothing = new Store({ machine });
    this.id = "jupyter-memwatch";
    this.addClass("mw-sidebar");
    this.title.icon = icon;
    this.title.caption = "Memory";
    const header = document.createElement("header");
    header.append(Object.assign(document.createElement("h2"), { textContent: "Memory" }), this.heading);
    this.node.append(header, this.body);
    this.node.tabIndex = -1;
    // An Escape that closes something in the view doesn't get this far.
    this.node.addEventListener("keydown", ({ key }) => {
      if (key === "Escape") leave();
    });
    this.nothing.setNotice(NO_NOTEBOOK);
  }

  /** Nothing is drawn while the panel is hidden. */
  display(notebookName: string, store = this.nothing): void {
    this.heading.textContent = notebookName;
    if (this.isVisible && this.shown?.store === store) return;
    this.shown?.unmount();
    this.shown = this.isVisible ? { store, unmount: mount(this.body, store) } : null;
  }

  protected override onAfterAttach(): void {
    this.visibilityChanged.emit();
  }

  protected override onAfterShow(): void {
    this.visibilityChanged.emit();
  }

  protected override onAfterHide(): void {
    this.visibilityChanged.emit();
  }
}
