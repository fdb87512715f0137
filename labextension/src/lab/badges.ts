import { isCodeCellModel, type Cell as CellWidget } from "@jupyterlab/cells";
import type { Notebook } from "@jupyterlab/notebook";

import * as format from "../view/format";
import { HIDDEN } from "../view/history";
import type { Cell } from "../view/records";
import type { Store } from "../view/store";

/** Shows the change and the peak on each cell whose last run moved memory. */
export class Badges {
  /** By cell id. The history forgets old cells, but a badge lasts as long as the kernel. */
  private readonly lastRuns = new Map<string, Cell>();
  /** By execution count, for cells that a server ran and gave no id. */
  private readonly nameless = new Map<number | null, Cell>();
  private readonly badges = new WeakMap<CellWidget, HTMLElement>();
  private journal: string | null = null;
  private cells: readonly Cell[] = [];
  private threshold = Infinity;

  constructor(
    private readonly notebook: Notebook,
    store: Store,
  ) {
    store.subscribe(() => this.record(store.history.journal, store.history.cells));
    // Moving a cell replaces its widget.
    notebook.model?.cells.changed.connect(() => requestAnimationFrame(() => this.paint()));
    // Such a cell may get its count after its record.
    notebook.modelContentChanged.connect(() => this.nameless.size > 0 && this.paint());
  }

  setThreshold(bytes: number): void {
    this.threshold = bytes;
    this.paint();
  }

  private record(journal: string | null, cells: readonly Cell[]): void {
    if (cells === this.cells) return;
    if (journal !== this.journal) for (const runs of [this.lastRuns, this.nameless]) runs.clear();
    [this.journal, this.cells] = [journal, cells];
    for (const cell of cells) {
      const known = this.lastRuns.get(cell.cell_id ?? "")?._view.serial ?? 0;
      if (cell.cell_id && cell._view.serial >= known) this.lastRuns.set(cell.cell_id, cell);
      if (!cell.cell_id && cell.execution_count) this.nameless.set(cell.execution_count, cell);
    }
    this.paint();
  }

  private paint(): void {
    if (this.notebook.isDisposed) return;
    // The document has only the cells near the viewport; `widgets` has them all.
    for (const widget of this.notebook.widgets) {
      const run = this.byCount(widget) ?? this.lastRuns.get(widget.model.id);
      if (run && run.status !== "running" && this.hasMoved(run)) this.show(widget, run);
      else this.badges.get(widget)?.remove();
    }
  }

  /** A saved notebook has the counts of an earlier kernel, so the text must agree too. */
  private byCount({ model }: CellWidget): Cell | undefined {
    const run = isCodeCellModel(model) ? this.nameless.get(model.executionCount) : undefined;
    const start = run?._view.title.split(HIDDEN)[0];
    return start !== undefined && model.sharedModel.getSource().includes(start) ? run : undefined;
  }

  private hasMoved({ total, _view }: Cell): boolean {
    const rises = [_view.swing, total ? total.peak - total.start : 0, _view.vram_peak_at?._view.rise ?? 0];
    return Math.max(...rises) >= this.threshold;
  }

  private show(widget: CellWidget, run: Cell): void {
    const badge = this.badges.get(widget) ?? this.create(widget);
    const figures = [
      format.change(run.ram.end - run.ram.start),
      `peak ${format.peak(run)}`,
      format.totalPeak(run),
      format.overflowPeak(run),
      run._view.vram_peak_at && `GPU peak ${format.vramPeak(run)}`,
    ];
    const text = figures.filter(Boolean).join(" · ");
    const title = `Memory went from ${format.size(run.ram.start)} to ${format.size(run.ram.end)}.${peakPlace(run)}`;
    if (badge.textContent !== text) badge.textContent = text;
    badge.title = title;
    if (!badge.parentNode) place(widget, badge);
  }

  private create(widget: CellWidget): HTMLElement {
    const badge = Object.assign(document.createElement("div"), { className: "mw-badge" });
    this.badges.set(widget, badge);
    void widget.ready.then(() => badge.parentNode && place(widget, badge)); // a placeholder has no editor yet
    return badge;
  }
}

function peakPlace({ peak_at, peak_line }: Cell): string {
  if (peak_at?.function) return ` The peak was in ${peak_at.function}: ${peak_at.source}`;
  return peak_line === null ? "" : ` The peak was on line ${peak_line}.`;
}

function place({ node }: CellWidget, badge: HTMLElement): void {
  node.insertBefore(badge, node.querySelector(":scope > .jp-Cell-inputWrapper")?.nextSibling ?? null);
}
