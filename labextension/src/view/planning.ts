import { range, size } from "./format";
import type { History } from "./history";
import type { Patch, Review, Sources } from "./host";
import type { Forecast, NotebookCell, Outcome, Plan, PlannedEdit } from "./records";
import { areAlike, wholeRun, type WholeRun } from "./runs";
import { spliced } from "./splices";

/** The kernel's answer, and the notebook that it was asked about. */
export interface Answer {
  readonly outcome: Outcome;
  readonly cells: readonly NotebookCell[];
}

/** The last plan of one kernel, and which of its edits are in the notebook. */
export class Planning {
  answer: Answer | null = null;
  waiting = false;
  private kernels = 0;

  constructor(
    private readonly ask: () => Promise<Answer>,
    private readonly sources: () => Sources | undefined,
    private readonly history: () => History,
    private readonly notify: () => void,
  ) {}

  get plan(): Plan | null {
    return this.answer?.outcome.plan ?? null;
  }

  get review(): Review | null {
    return this.sources()?.applied.review() ?? null;
  }

  /** The kernel has no record of an edited cell until it has run, so a new plan would leave out its peak. */
  get awaitsRun(): boolean {
    const { review } = this;
    return review !== null && (review.isRunning || !(review.haveEditsRun || review.failure));
  }

  /** False where there is no notebook to edit, and the user has to copy the edits. */
  get canApply(): boolean {
    const ids = new Set(this.answer?.cells.map(({ cell_id }) => cell_id));
    const splices = this.plan?.edits.flatMap((edit) => edit.splices) ?? [];
    return this.sources() !== undefined && splices.every(({ cell_id }) => ids.has(cell_id ?? ""));
  }

  /**
   * The plan's edits that the notebook has, so that undo and redo count too. Null once any code has changed
   * otherwise: a new line further down may need a name that the plan deletes.
   */
  get applied(): PlannedEdit[] | null {
    if (!this.canApply) return [];
    const ids = new Set(this.review?.edits.map(({ id }) => id));
    const edits = this.plan?.edits.filter((edit) => ids.has(idOf(edit))) ?? [];
    return fingerprint(this.cellsWith(edits)) === fingerprint(this.sources()?.cells() ?? []) ? edits : null;
  }

  /** The peak before the edits, if that and the plan's are from two whole runs that were measured alike. */
  get peakBefore(): number | null {
    const { review, run } = this;
    if (!review?.earlierRun || !run || this.awaitsRun || review.failure || review.notRerun > 0) return null;
    return this.applied !== null && areAlike(review.earlierRun, run) ? review.earlierRun.peak : null;
  }

  /** The run that the plan is from. Applied edits make their cells pending, and so end it. */
  private get run(): WholeRun | null {
    const { plan } = this;
    return plan && wholeRun(plan, this.sources()?.cells() ?? [], this.history());
  }

  /** Each cell's expected peak with just these edits. Null if the kernel made no forecast for them. */
  cellPeaksWith(edits: readonly PlannedEdit[]): readonly number[] | null {
    const { plan } = this;
    if (!plan || edits.length === 0) return plan?.cells.map(({ recorded }) => recorded) ?? null;
    return forecastFor(plan, edits)?.cell_peaks ?? null;
  }

  /** The expected peak on the fullest GPU, if the plan is to lower that. */
  vramWith(edits: readonly PlannedEdit[]): number | null {
    const { plan } = this;
    if (!plan || !lowersVram(plan)) return null;
    return edits.length === 0 ? plan.recorded_vram : (forecastFor(plan, edits)?.vram ?? null);
  }

  peakWith(edits: readonly PlannedEdit[]): number | null {
    const peaks = this.cellPeaksWith(edits);
    return peaks && Math.max(...peaks);
  }

  /** Plan again, unless applied edits have yet to run. */
  follow(): void {
    if (!this.awaitsRun) void this.refresh();
  }

  async refresh(): Promise<void> {
    if (this.waiting) return;
    const { kernels } = this;
    this.waiting = true;
    this.notify();
    const answer = await this.ask();
    if (kernels !== this.kernels) return;
    [this.answer, this.waiting] = [answer, false];
    this.notify();
  }

  /** Add these edits to those that the notebook has, and no others. */
  apply(edits: readonly PlannedEdit[]): void {
    const { applied } = this;
    if (applied) {
      const added = edits.filter((edit) => !applied.includes(edit));
      const patches = added.map((edit, index) => this.patch(edit, [...applied, ...added.slice(0, index)]));
      this.sources()?.applied.apply(patches, this.run);
    }
    this.notify();
  }

  /** Take back one edit, or else all. */
  undo(id?: string): void {
    this.sources()?.applied.undo(id);
    this.notify();
  }

  forgetKernel(): void {
    this.kernels++;
    [this.answer, this.waiting] = [null, false];
  }

  private patch(edit: PlannedEdit, earlier: readonly PlannedEdit[]): Patch {
    const edited = this.cellsWith([...earlier, edit]);
    const changes = this.cellsWith(earlier).flatMap(({ cell_id, source }, index) => {
      const after = edited[index]?.source ?? source;
      return after === source ? [] : [{ cellId: cell_id, before: source, after }];
    });
    return { id: idOf(edit), summary: edit.summary, changes };
  }

  private cellsWith(edits: readonly PlannedEdit[]): NotebookCell[] {
    const splices = edits.flatMap((edit) => edit.splices);
    return (this.answer?.cells ?? []).map((cell) => {
      const own = splices.filter(({ cell_id }) => cell_id === cell.cell_id);
      return own.length > 0 ? { ...cell, source: spliced(cell.source, own) } : cell;
    });
  }
}

function forecastFor(plan: Plan, edits: readonly PlannedEdit[]): Forecast | undefined {
  const wanted = plan.edits.flatMap((edit, index) => (edits.includes(edit) ? [index] : [])).join();
  return plan.forecasts.find((forecast) => forecast.edits.join() === wanted);
}

export function lowersVram({ expected_vram, recorded_vram }: Plan): boolean {
  return (expected_vram ?? 0) < (recorded_vram ?? 0);
}

export function isOnlyForVram(plan: Plan): boolean {
  return lowersVram(plan) && size(plan.expected_peak) === size(plan.recorded_peak);
}

/** The most that an expected peak may come to. What the allocator keeps was in the recorded peak too. */
export function atMost(plan: Plan, expected: number, recorded = plan.recorded_peak): number {
  return Math.max(expected, Math.min(expected + plan.may_stay, recorded));
}

/** Words an expected peak, as a range if the allocator may keep what the edits free. */
export function expectedSize(plan: Plan, expected: number): string {
  return range(expected, atMost(plan, expected));
}

/** The same in the panel and in a widget, which each ask for a plan of their own. */
export function idOf({ splices }: PlannedEdit): string {
  return JSON.stringify(splices);
}

/** Empty cells don't count, since Shift+Enter on the last cell adds one. */
function fingerprint(cells: readonly NotebookCell[]): string {
  const written = cells.filter(({ source }) => source.trim() !== "");
  return JSON.stringify(written.map(({ cell_id, source }) => [cell_id, source]));
}
