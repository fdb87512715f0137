import { isCodeCellModel, type Cell, type ICodeCellModel } from "@jupyterlab/cells";
import { NotebookActions, type KernelError, type Notebook, type NotebookPanel } from "@jupyterlab/notebook";
import type { Kernel } from "@jupyterlab/services";
import { Signal } from "@lumino/signaling";

import type { AppliedEdit, AppliedEdits, Patch, Review } from "../../view/host";
import type { WholeRun } from "../../view/runs";
import { deleteRecord, loadRecord, saveOutputs, saveRecord, type EditRecord, type Rerun } from "./record";
import { compare, dueCells, earlierOutputs, editedIds, reviewOf } from "./review";
import { undoing, without, type Texts } from "./undo";
import { writeSources } from "./write";

type Context = NotebookPanel["context"];

const trackers = new WeakMap<Context, EditTracker>();

interface Execution {
  readonly notebook: Notebook;
  readonly cell: Cell;
  readonly success?: boolean;
  readonly error?: KernelError | null;
}

/** Follows a notebook's applied edits through typing, undo, runs and reloads. It needs no kernel. */
export class EditTracker implements AppliedEdits {
  /** The cells have changed, or the review. */
  readonly changed = new Signal<this, void>(this);
  private record: EditRecord | null = null;
  private edits: readonly AppliedEdit[] = [];
  private seenTexts: Texts = new Map();
  private path: string;
  /** The ids of the cells that were submitted with the present edits, until the last of them ends. */
  private readonly run = { waiting: new Set<string>(), finished: new Set<string>() };
  /** The cell that was running when the kernel began to restart. */
  private cutShort: string | undefined;

  /** All views of a notebook share one. */
  static of(context: Context): EditTracker {
    const tracker = trackers.get(context) ?? new EditTracker(context);
    trackers.set(context, tracker);
    return tracker;
  }

  private constructor(private readonly context: Context) {
    this.path = context.path;
    void context.ready.then(() => {
      this.record = loadRecord(this.path, this.texts());
      this.findEdits();
      this.saveAll();
    });
    context.model.contentChanged.connect(this.onContentChanged, this);
    context.saveState.connect(this.save, this);
    context.pathChanged.connect(this.saveAll, this);
    context.sessionContext.statusChanged.connect(this.onStatus, this);
    NotebookActions.executionScheduled.connect(this.onScheduled, this);
    NotebookActions.executed.connect(this.onExecuted, this);
    context.disposed.connect(() => Signal.clearData(this));
  }

  review(): Review | null {
    const { record, edits } = this;
    if (!record || edits.length === 0) return null;
    const reruns = record.ranWith === this.signature ? record.reruns : [];
    return reviewOf({ ...record, reruns }, edits, this.cells(), this.isRunning);
  }

  apply(patches: readonly Patch[], earlierRun: WholeRun | null): void {
    // To go on after a whole run is to accept its outputs, and the edits that it had.
    if (!this.record || this.edits.length === 0 || this.hasWholeRun) {
      const earlier = earlierOutputs(this.cells());
      this.record = { earlierRun, earlier, patches: [], absent: [], reruns: [], ranWith: "", isFinal: false };
    }
    const { record } = this;
    record.patches = [...record.patches.filter(({ id }) => !record.absent.includes(id)), ...patches];
    record.absent = [];
    const changes = patches.flatMap((patch) => patch.changes);
    this.write(new Map(changes.map(({ cellId, after }) => [cellId, after])));
    this.saveAll();
  }

  undo(id?: string): void {
    if (!this.record) return;
    const { edits, texts } = undoing(this.record.patches, this.record.absent, this.texts());
    const chosen = edits.find((edit) => edit.id === id);
    const undone = id === undefined ? texts : chosen && without(chosen, this.texts());
    if (undone) this.write(undone);
  }

  keep(): void {
    this.record = null;
    this.findEdits();
    this.saveAll();
  }

  private get signature(): string {
    return this.edits.map(({ id }) => id).join();
  }

  private get isRunning(): boolean {
    return this.cells().some(({ id }) => this.run.waiting.has(id));
  }

  private get hasWholeRun(): boolean {
    const review = this.review();
    return review?.notRerun === 0 && !review.failure && !review.isRunning;
  }

  private cells(): ICodeCellModel[] {
    return [...this.context.model.cells].filter(isCodeCellModel);
  }

  private texts(): Texts {
    return new Map(this.cells().map(({ id, sharedModel }) => [id, sharedModel.getSource()]));
  }

  private write(texts: Texts): void {
    writeSources(this.context.model, texts);
    this.findEdits();
    this.save();
  }

  private findEdits(): void {
    const { record, signature } = this;
    this.seenTexts = this.texts();
    this.edits = record ? undoing(record.patches, record.absent, this.seenTexts).edits : [];
    const present = new Set(this.edits.map(({ id }) => id));
    if (record) record.absent = record.patches.map(({ id }) => id).filter((id) => !present.has(id));
    if (this.signature !== signature) this.forgetRun();
  }

  private readonly onContentChanged = (): void => {
    // Each piece of output is such a change too.
    const texts = this.record ? this.texts() : this.seenTexts;
    if (
      texts.size !== this.seenTexts.size ||
      [...texts].some(([id, text]) => this.seenTexts.get(id) !== text)
    )
      this.onTyped();
    this.changed.emit();
  };

  private onTyped(): void {
    this.findEdits();
    if (this.record && this.hasWholeRun) this.record.isFinal = true;
  }

  private readonly onScheduled = (_: unknown, { notebook, cell }: Execution): void => {
    const { record, signature } = this;
    if (notebook.model !== this.context.model || !record || this.edits.length === 0) return;
    if (record.ranWith !== signature)
      [record.ranWith, record.reruns, record.isFinal] = [signature, [], false];
    if (record.isFinal) return;
    record.reruns = record.reruns.filter(({ cellId }) => cellId !== cell.model.id);
    this.run.waiting.add(cell.model.id);
    this.changed.emit();
  };

  private readonly onExecuted = (_: unknown, { notebook, cell, success, error }: Execution): void => {
    const { record, run } = this;
    const { model } = cell;
    if (notebook.model !== this.context.model || !record || !run.waiting.delete(model.id)) return;
    // A cell that was skipped behind an error fails too, with no error of its own.
    if (isCodeCellModel(model) && (success || error?.errorName) && this.hasSeenEdits(record, model)) {
      const mayRaise = (model.getMetadata("tags") as string[] | undefined)?.includes("raises-exception");
      const words = [error?.errorName, error?.errorValue].filter(Boolean).join(": ");
      this.add(record, {
        cellId: model.id,
        verdict: compare(record, model),
        error: success || mayRaise ? undefined : words,
      });
      run.finished.add(model.id);
    }
    if (!this.isRunning) this.endRun(record);
    this.save();
  };

  // A kernel that dies is "restarting" first, as one that the user restarts, and only then "autorestarting".
  private readonly onStatus = (_: unknown, status: Kernel.Status): void => {
    const { record } = this;
    const [cellId = this.cutShort] = this.run.waiting;
    this.cutShort = status === "restarting" ? cellId : undefined;
    if (!record || !["restarting", "autorestarting", "dead"].includes(status)) return;
    if (cellId !== undefined && status !== "restarting")
      this.add(record, { cellId, verdict: "unknown", error: "The kernel died." });
    this.endRun(record);
    this.save();
  };

  /** Whether the cells from the first edit down to this one have run. If not, its output proves nothing. */
  private hasSeenEdits(record: EditRecord, cell: ICodeCellModel): boolean {
    const [cells, edited] = [this.cells(), editedIds(this.edits)];
    const first = cells.findIndex(({ id }) => edited.has(id));
    return dueCells(record, this.edits, cells.slice(first, cells.indexOf(cell))).length === 0;
  }

  private add(record: EditRecord, rerun: Rerun): void {
    record.reruns = [...record.reruns.filter(({ cellId }) => cellId !== rerun.cellId), rerun];
  }

  /** Compares once more, since a later cell or a thread can add to a finished cell's output. */
  private endRun(record: EditRecord): void {
    const finished = new Map(
      this.cells().flatMap((cell) => (this.run.finished.has(cell.id) ? [[cell.id, cell]] : [])),
    );
    record.reruns = record.reruns.map((rerun) => {
      const cell = finished.get(rerun.cellId);
      return cell ? { ...rerun, verdict: compare(record, cell) } : rerun;
    });
    this.forgetRun();
  }

  private forgetRun(): void {
    this.run.waiting.clear();
    this.run.finished.clear();
  }

  private readonly save = (): void => {
    if (this.record) saveRecord(this.path, this.record, this.texts());
    this.changed.emit();
  };

  private readonly saveAll = (): void => {
    deleteRecord(this.path);
    this.path = this.context.path;
    this.save();
    if (this.record) saveOutputs(this.path, this.record);
  };
}
