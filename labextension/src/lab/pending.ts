import { isCodeCellModel, type ICellModel, type ICodeCellModel } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";

import type { Cell, NotebookCell } from "../view/records";
import { KeptInTab } from "../view/remembered";

/** Cells that ran before watching began are in no journal, so a reload would make them pending again. */
const keptCells = new KeptInTab<[string, string][]>("submitted-cells");

/** Which cells have yet to run, as they now read, in the present kernel; and what the kernel knows of that. */
export class PendingCells {
  /** Both map a cell's id to its source. */
  private readonly submitted = new Map<string, string>();
  private told: Map<string, string> | null = new Map();
  private mayHaveRunUnseen = true;
  private journal: string | null = null;

  constructor(private readonly panel: NotebookPanel) {}

  /** A restarted kernel has run nothing, where one that we only just met may have. */
  reset({ restarted }: { restarted: boolean }): void {
    this.submitted.clear();
    this.told = new Map();
    this.mayHaveRunUnseen = !restarted;
    this.journal = null;
  }

  submit(cell: ICellModel): void {
    this.submitted.set(cell.id, cell.sharedModel.getSource());
    this.told?.delete(cell.id); // the kernel notices that for itself
    this.keep();
  }

  /** A cell that failed, or was skipped behind one that did, will be run again. */
  fail(cell: ICellModel): void {
    this.submitted.delete(cell.id);
    this.keep();
  }

  get awaitsRecall(): boolean {
    return this.mayHaveRunUnseen;
  }

  /** Learn from the journal what ran before this page was loaded. True the one time that it does. */
  recall(journal: string | null, recorded: readonly Cell[]): boolean {
    if (journal === this.journal) return false;
    this.journal = journal;
    const recalls = this.mayHaveRunUnseen;
    this.mayHaveRunUnseen = false;
    if (recalls) this.addEarlierRuns(recorded);
    this.keep();
    return recalls;
  }

  private addEarlierRuns(recorded: readonly Cell[]): void {
    const counts = new Map(
      recorded.map((cell) => [cell.cell_id, cell.status === "ok" ? cell.execution_count : NaN]),
    );
    for (const cell of this.codeCells()) {
      const ran = counts.get(cell.id) === cell.executionCount && !cell.isDirty;
      if (ran && !this.submitted.has(cell.id)) this.submitted.set(cell.id, cell.sharedModel.getSource());
    }
    for (const [id, source] of keptCells.get(this.journal) ?? []) {
      // The journal knows better: a cell may have failed while the page was loading.
      if (!counts.has(id) && !this.submitted.has(id)) this.submitted.set(id, source);
    }
  }

  private keep(): void {
    keptCells.set(this.journal, [...this.submitted]);
  }

  /** What the kernel knows is unknown, as when the last news never arrived. */
  untell(): void {
    this.told = null;
  }

  cells(): NotebookCell[] {
    return this.codeCells().map(({ id, sharedModel }) => {
      const source = sharedModel.getSource();
      return { cell_id: id, source, pending: source.trim() !== "" && this.submitted.get(id) !== source };
    });
  }

  /** Every code cell, if the kernel's idea of the pending ones is out of date. It then counts as told. */
  takeNews(): NotebookCell[] | null {
    const cells = this.cells();
    const pending = cells.filter((cell) => cell.pending);
    if (
      pending.length === this.told?.size &&
      pending.every((cell) => this.told?.get(cell.cell_id) === cell.source)
    )
      return null;
    this.told = new Map(pending.map((cell) => [cell.cell_id, cell.source]));
    return cells;
  }

  private codeCells(): ICodeCellModel[] {
    return [...(this.panel.model?.cells ?? [])].filter(isCodeCellModel);
  }
}
