/** What the view needs from the page that shows it. */
import type { Kernel, Kernels, NotebookCell, Outcome, Request, Variable } from "./records";
import type { WholeRun } from "./runs";

/** A line of a cell or a file. Its text finds it again after lines were added above. */
export interface Line {
  readonly line: number;
  readonly source: string;
}

/** What one edit of a plan does to the cells, after the edits that were applied before it. */
export interface Patch {
  readonly id: string;
  readonly summary: string;
  readonly changes: readonly { readonly cellId: string; readonly before: string; readonly after: string }[];
}

export interface AppliedEdit extends Patch {
  /** Not if a later edit builds on its lines. */
  readonly canUndoAlone: boolean;
  /** The user has changed its lines since, so no Undo takes it back. */
  readonly isStuck: boolean;
}

/** The first line that differs in a cell's outputs. Null is no line; equal lines stand for a picture or so. */
export interface Difference {
  readonly before: string | null;
  readonly after: string | null;
}

export interface NamedCell {
  readonly cell_id: string;
  readonly label: string;
}

/** The edits that are in the notebook, and how the cells that have run since compare with before. */
export interface Review {
  readonly edits: readonly AppliedEdit[];
  /** The run before the edits, if it was whole. */
  readonly earlierRun: WholeRun | null;
  readonly isRunning: boolean;
  readonly hasRun: boolean;
  readonly haveEditsRun: boolean;
  readonly failure: (NamedCell & { readonly error: string; readonly isNew: boolean }) | null;
  readonly changed: readonly (NamedCell & Difference)[];
  /** These count cells. */
  readonly unchanged: number;
  readonly notRerun: number;
  readonly notCompared: number;
}

/** Puts edits into the notebook and takes them back, each time as one step of its undo history. */
export interface AppliedEdits {
  review(): Review | null;
  apply(patches: readonly Patch[], earlierRun: WholeRun | null): void;
  /** Takes back one edit, or else all. */
  undo(id?: string): void;
  /** Leaves the edits in, and forgets them. */
  keep(): void;
}

/** The notebook's code cells, as they read now. */
export interface Sources {
  cells(): NotebookCell[];
  readonly applied: AppliedEdits;
  /** Tells of any change to the cells, or to the review. */
  subscribe(listener: () => void): () => void;
  restartAndRunAll(): void;
}

/** What a notebook front end can do for the view. */
export interface NotebookActions {
  reveal(cellId: string, at?: Line): void;
  /** Runs that cell, or else all of them. */
  run(cellId?: string): void;
  /** Adds a cell, which is not run, below that one, or else below all that has run or been added. */
  insertCode(code: string, afterCellId: string | null): void;
  /** Both paths are the kernel's. Gives nothing for a file that the server does not serve. */
  fileOpener(file: string, notebookPath: string): ((at: Line) => void) | undefined;
  readonly sources: Sources;
  readonly openPanel: () => void;
}

/** All of the user's kernels. */
export interface Machine {
  list(): Promise<Kernels>;
  /** Of a kernel that is watched. */
  variablesOf(kernelId: string): Promise<readonly Variable[]>;
  /** Whether this Jupyter server started it, and so can shut it down. */
  serves(kernel: Kernel): boolean;
  isCurrent(kernel: Kernel): boolean;
  opener(kernel: Kernel): (() => void) | undefined;
  shutDown(kernel: Kernel): Promise<void>;
}

export interface Host {
  readonly isPanel?: boolean;
  readonly machine?: Machine;
  /** Resolves once the kernel has acted, which is between cells. Absent where there is no kernel. */
  readonly send?: (request: Request) => Promise<Outcome>;
  readonly notebook?: () => NotebookActions | undefined;
}
