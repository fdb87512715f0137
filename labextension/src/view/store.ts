import { extend, maskedCells, NO_HISTORY, runningCell, unmasked } from "./history";
import type { Host } from "./host";
import { Planning } from "./planning";
import type { Crash, Finding, NotebookCell, Offer, Outcome, Request, Update, Variable } from "./records";
import { VERSION } from "./records";
import { closedCrashes, KeptInTab } from "./remembered";

/** How long a click can be taken back. */
export const GRACE_MS = 1500;
const MOST_RESULTS = 4;

export type Tab = "Advice" | "Plan" | "Cells" | "Variables" | "Kernels";
export type NearLimit = "off" | "stop" | "disk";
export type VariableFix = "free" | "float32";

/** Why there is nothing to show, or less than there could be, and what to do about it. */
export interface Notice {
  readonly title: string;
  readonly text: string;
  readonly code?: string;
  /** Nothing much is lost, so it goes below the view rather than above. */
  readonly minor?: boolean;
  readonly action?: { readonly label: string; readonly run: () => void };
}

export interface Click {
  readonly finding: Finding;
  readonly fix: Offer;
  readonly timer: number | null; // null once it has been sent
}

export interface Result {
  readonly key: string;
  readonly outcome: Outcome;
  /** Where the clicked item was. */
  readonly spot?: { readonly tab: Tab; readonly index: number };
}

export function failure(message: string): Outcome {
  return { ok: false, message, action: null, code: null, after_cell: null, plan: null, unmasked: null };
}

export function request(op: Request["op"], more?: Partial<Request>): Request {
  return { op, target: "", cells: [], token: "", seen: 0, version: VERSION, ...more };
}

/** All that a view shows of one kernel. It outlives the view, so a click survives any redraw. */
export class Store {
  history = NO_HISTORY;
  notice: Notice | null = null;
  tab: Tab = "Advice";
  results: readonly Result[] = [];
  /** The latest, until a view has brought it into sight. */
  private unseenResult: Result | null = null;
  /** By finding. */
  readonly clicks = new Map<string, Click>();
  /** By variable; null while the kernel has yet to answer. */
  readonly explanations = new Map<string, Outcome | null>();
  readonly planning = new Planning(
    async () => {
      const cells = this.cells();
      return { cells, outcome: await this.send("plan", "", { cells }) };
    },
    () => this.host.notebook?.()?.sources,
    () => this.history,
    () => this.notify(),
  );
  private readonly askedCells = new Set<number>();
  private isUnmasking = false;
  private readonly unanswered = new Set<string>();
  private readonly listeners = new Set<() => void>();
  private readonly closedCrashes: Set<string>;
  private readonly keptResults: KeptInTab<readonly Result[]>;

  constructor(readonly host: Host) {
    // A report is there to show its crash, so it does each time that it is opened.
    this.closedCrashes = new Set(host.send ? closedCrashes.all() : []);
    this.keptResults = new KeptInTab(host.isPanel ? "panel-results" : "widget-results");
  }

  get canAct(): boolean {
    return this.host.send !== undefined && this.history.status === "watching";
  }

  get nearLimit(): NearLimit {
    const view = this.history.state?._view;
    return view?.overflow_from ? "disk" : view?.guard ? "stop" : "off";
  }

  get crash(): Crash | null {
    const { crash } = this.history;
    return crash && this.closedCrashes.has(crash.journal) ? null : crash;
  }

  /** The kernel's findings, less those being dismissed, plus any that vanished under a click. */
  get findings(): Finding[] {
    const open = (this.history.state?.findings ?? []).filter(({ id }) => !this.awaits("dismiss", id));
    const clicked = [...this.clicks.values()].map(({ finding }) => finding);
    return [...open, ...clicked.filter(({ id }) => !open.some((finding) => finding.id === id))];
  }

  /** In a live view, the guard has its card at the top instead. */
  get advice(): Finding[] {
    return this.findings.filter(
      ({ kind, remedies }) => kind !== "guard" || !this.canAct || remedies.length > 1,
    );
  }

  subscribe(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  receive(update: Update): void {
    const history = extend(this.history, update);
    if (history === this.history) return;
    if (history.journal !== this.history.journal) {
      this.forgetKernel();
      if (this.host.send) this.results = this.keptResults.get(history.journal) ?? [];
    }
    if (update.reset) this.askedCells.clear();
    const before = this.history.state?.variables;
    this.history = history;
    for (const name of this.explanations.keys()) {
      const [old, now] = [before, history.state?.variables].map((all) =>
        all?.find((one) => one.name === name),
      );
      if (!now) this.explanations.delete(name);
      else if (JSON.stringify(old) !== JSON.stringify(now)) void this.explain(name);
    }
    void this.unmask();
    this.notify();
  }

  /** The kernel went away, and nothing will tell us so in an update. */
  disconnect(): void {
    if (this.history.status === "watching") this.history = { ...this.history, status: "off" };
    this.notify();
  }

  clear(): void {
    this.forgetKernel();
    this.history = NO_HISTORY;
    this.notify();
  }

  setNotice(notice: Notice | null): void {
    if (notice === this.notice) return;
    this.notice = notice;
    this.notify();
  }

  chooseTab(tab: Tab): void {
    this.tab = tab;
    this.notify();
  }

  click(finding: Finding, fix: Offer): void {
    if (this.clicks.has(finding.id)) return;
    const index = this.advice.findIndex(({ id }) => id === finding.id);
    const seen = this.history.lastEnded;
    const timer = window.setTimeout(() => void this.apply(finding, fix, index, seen), GRACE_MS);
    this.clicks.set(finding.id, { finding, fix, timer });
    this.notify();
  }

  cancel(findingId: string): void {
    const timer = this.clicks.get(findingId)?.timer ?? null;
    if (timer === null) return;
    window.clearTimeout(timer);
    this.clicks.delete(findingId);
    this.notify();
  }

  /** Send a request whose success shows in the next update, so that only a refusal needs words. */
  async ask(op: Request["op"], target = ""): Promise<boolean> {
    const outcome = await this.sendOnce(op, target);
    if (outcome && !outcome.ok) this.addResult({ key: `${op} ${target}`, outcome });
    this.notify();
    return outcome?.ok ?? false;
  }

  /** Nobody clicked for this, so a refusal gets no card. */
  async finishScan(): Promise<void> {
    await this.sendOnce("rescan", "unfinished");
    this.notify();
  }

  async fixVariable(op: VariableFix, { name, _view: { token } }: Variable): Promise<void> {
    const index = Math.max(0, this.history.state?.variables.findIndex((one) => one.name === name) ?? 0);
    const outcome = await this.sendOnce(op, name, {
      cells: this.cells(),
      token,
      seen: this.history.lastEnded,
    });
    if (outcome) this.addResult({ key: `variable ${name}`, outcome, spot: { tab: "Variables", index } });
    this.notify();
  }

  awaits(op: Request["op"], target = ""): boolean {
    return this.unanswered.has(`${op} ${target}`);
  }

  chooseNearLimit(mode: NearLimit): Promise<boolean> {
    return this.ask("near_limit", mode);
  }

  toggleExplanation(name: string): void {
    if (!this.explanations.delete(name)) void this.explain(name);
    this.notify();
  }

  /** True once for a new result. */
  takeUnseen(result: Result): boolean {
    const isUnseen = result === this.unseenResult;
    if (isUnseen) this.unseenResult = null;
    return isUnseen;
  }

  closeResult(result: Result): void {
    this.setResults(this.results.filter((other) => other !== result));
    this.notify();
  }

  closeCrash({ journal }: Crash): void {
    this.closedCrashes.add(journal);
    if (this.host.send) closedCrashes.add(journal);
    this.notify();
  }

  /** The journal is masked, so a live view asks the kernel for the rest. It answers between cells. */
  private async unmask(): Promise<void> {
    const { journal, state } = this.history;
    const serials = maskedCells(this.history).filter((serial) => !this.askedCells.has(serial));
    if (!state?._view.is_masked && serials.length === 0) return;
    if (!this.canAct || this.isUnmasking || runningCell(this.history)) return;
    this.isUnmasking = true;
    const answer = (await this.send("unmask", serials.join(" "))).unmasked;
    this.isUnmasking = false;
    if (!answer || journal !== this.history.journal) return;
    for (const serial of serials) this.askedCells.add(serial);
    this.history = unmasked(this.history, answer);
    this.notify();
    void this.unmask(); // more may have come meanwhile
  }

  private async explain(name: string): Promise<void> {
    this.explanations.set(name, null);
    const outcome = await this.send("why", name);
    if (this.explanations.has(name)) this.explanations.set(name, outcome);
    this.notify();
  }

  private async apply(finding: Finding, fix: Offer, index: number, seen: number): Promise<void> {
    this.clicks.set(finding.id, { finding, fix, timer: null });
    this.notify();
    const outcome = await this.send("fix", "", { cells: this.cells(), token: fix._view.token, seen });
    this.clicks.delete(finding.id);
    this.addResult({ key: finding.id, outcome, spot: { tab: "Advice", index } });
    this.notify();
  }

  /** They tell the kernel where a fix's code belongs, and what a plan can edit. */
  private cells(): NotebookCell[] {
    return this.host.notebook?.()?.sources.cells() ?? [];
  }

  /** Null if the same request is still unanswered. */
  private async sendOnce(
    op: Request["op"],
    target: string,
    more?: Partial<Request>,
  ): Promise<Outcome | null> {
    const key = `${op} ${target}`;
    if (this.unanswered.has(key)) return null;
    this.unanswered.add(key);
    this.notify();
    const outcome = await this.send(op, target, more);
    this.unanswered.delete(key);
    return outcome;
  }

  private async send(op: Request["op"], target: string, more?: Partial<Request>): Promise<Outcome> {
    try {
      return (
        (await this.host.send?.(request(op, { target, ...more }))) ?? failure("There is no kernel to ask.")
      );
    } catch {
      return failure("The kernel went away before it answered. Start it again, then retry.");
    }
  }

  private addResult(result: Result): void {
    this.unseenResult = result;
    this.setResults([...this.results.filter(({ key }) => key !== result.key), result].slice(-MOST_RESULTS));
  }

  private setResults(results: readonly Result[]): void {
    this.results = results;
    this.keptResults.set(this.history.journal, results);
  }

  private forgetKernel(): void {
    for (const findingId of this.clicks.keys()) this.cancel(findingId);
    this.explanations.clear();
    this.askedCells.clear();
    this.planning.forgetKernel();
    this.results = [];
  }

  private notify(): void {
    for (const listener of this.listeners) listener();
  }
}
