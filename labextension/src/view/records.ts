// Written by scripts/generate_types.py from model.py and messages.py. Do not edit.

export const NEAR_LIMIT = 2;
export const VERSION = "0.1.0";

export interface Span {
  readonly start: number;
  readonly end: number;
  readonly peak: number;
}

export interface VramView {
  readonly sampled: boolean;
}

export interface Vram {
  readonly device: Span | null;
  readonly process: Span | null;
  readonly live: Span | null;
  readonly _view: VramView;
}

export interface Account {
  readonly variables: number;
  readonly libraries: number;
  readonly allocators: number;
  readonly file_backed: number;
  readonly unexplained: number;
}

export interface Ram {
  readonly rss: number;
  readonly children: number | null;
  readonly limit: number | null;
  readonly limit_source: string | null;
  readonly available: number | null;
  readonly account: Account | null;
  readonly overflow: number | null;
}

export interface GpuReading {
  readonly device: number | null;
  readonly process: number | null;
  readonly live: number | null;
  readonly free: number | null;
  readonly reserved: number | null;
  readonly fragments: number;
  readonly limit: number | null;
}

export interface GpuView {
  readonly index: number;
  readonly now: GpuReading;
  readonly unified: boolean;
  readonly lost: boolean;
  readonly idle: boolean;
}

export interface Gpu {
  readonly uuid: string;
  readonly name: string;
  readonly total: number | null;
  readonly _view: GpuView;
}

export interface ClusterReading {
  readonly used: number;
  readonly limit: number | null;
  readonly spilled: number;
  readonly unmanaged: number;
}

export interface Cluster {
  readonly address: string;
  readonly engine: string;
  readonly worker_count: number;
  readonly now: ClusterReading;
  readonly fullest: number;
  readonly fullest_limit: number | null;
  readonly silent: boolean;
}

export interface ClusterUseView {
  readonly sampled: boolean;
}

export interface ClusterUse {
  readonly workers: Span;
  readonly worker_peak: number;
  readonly _view: ClusterUseView;
}

export interface EpochView {
  readonly children: number | null;
}

export interface Epoch {
  readonly epoch: number;
  readonly ram: Span;
  readonly vram: Readonly<Record<string, Vram>>;
  readonly _view: EpochView;
}

export interface CodeLine {
  readonly function: string | null;
  readonly execution_count: number | null;
  readonly cell_id: string | null;
  readonly file: string | null;
  readonly line: number;
  readonly source: string;
}

export interface PartsView {
  readonly other: number;
  readonly unsplit: number;
  readonly peak: number;
  readonly estimated: boolean;
  readonly phase: "forward" | "backward" | "optimizer" | null;
  readonly at: CodeLine | null;
  readonly cache: number | null;
  readonly fragments: number | null;
  readonly context: number | null;
}

export interface Parts {
  readonly memory: string;
  readonly weights: number | null;
  readonly gradients: number | null;
  readonly optimizer: number | null;
  readonly activations: number | null;
  readonly temporaries: number | null;
  readonly _view: PartsView;
}

export interface Run {
  readonly kind: "fit" | "evaluate" | "predict";
  readonly epochs: ReadonlyArray<Epoch>;
  readonly framework: string | null;
  readonly batch_size: number | null;
  readonly parts: Parts | null;
  readonly largest_batch: number | null;
}

export interface Column {
  readonly name: string;
  readonly part: string;
  readonly narrower: string | null;
}

export interface Bulk {
  readonly name: string;
  readonly function: string | null;
  readonly attribute: string;
  readonly is_inside: boolean;
  readonly type: string;
  readonly count: number;
  readonly may_be_more: boolean;
  readonly bytes: number;
  readonly estimated: boolean;
  readonly dtype: string;
  readonly shape: ReadonlyArray<number> | null;
  readonly visible: number;
  readonly filler: string;
  readonly filler_share: number;
  readonly overlap: number;
}

export interface Setting {
  readonly name: string;
  readonly role: string;
  readonly value: string;
  readonly owner: string;
  readonly position: number | null;
}

export interface ValueView {
  readonly gpu_bytes: number;
  readonly function: string | null;
  readonly dtype: string;
  readonly shape: ReadonlyArray<number> | null;
  readonly length: number | null;
  readonly item_type: string;
  readonly graph_bytes: number;
  readonly estimated: boolean;
  readonly made_at: CodeLine | null;
  readonly visible: number;
  readonly order: string;
  readonly bulk: Bulk | null;
  readonly by_dtype: Readonly<Record<string, number>> | null;
  readonly is_private: boolean;
  readonly needs_float64: boolean;
  readonly columns: ReadonlyArray<Column>;
  readonly repeats: number;
}

export interface Value {
  readonly name: string;
  readonly type: string;
  readonly bytes: number;
  readonly _view: ValueView;
}

export interface Contributor {
  readonly at: CodeLine;
  readonly call: string | null;
  readonly rise: number;
}

export interface PeakAtView {
  readonly cell_id: string | null;
  readonly rise: number;
  readonly call_share: number;
  readonly start: number;
  readonly top: number;
  readonly uncertain: boolean;
  readonly failed: boolean;
  readonly operator: string | null;
  readonly top_level_line: number;
  readonly callers: ReadonlyArray<CodeLine>;
  readonly others: ReadonlyArray<Contributor>;
  readonly library_calls: ReadonlyArray<string>;
  readonly arguments: ReadonlyArray<Value>;
  readonly shapes: ReadonlyArray<Value>;
  readonly held: ReadonlyArray<Bulk>;
  readonly settings: ReadonlyArray<Setting>;
  readonly looked_at: number | null;
  readonly looked_rss: number | null;
}

export interface PeakAt {
  readonly function: string | null;
  readonly execution_count: number | null;
  readonly file: string | null;
  readonly line: number;
  readonly source: string;
  readonly call: string | null;
  readonly locals: ReadonlyArray<Value>;
  readonly _view: PeakAtView;
}

export interface Failure {
  readonly error: string;
  readonly line: number | null;
  readonly source: string;
}

export interface CellView {
  readonly serial: number;
  readonly title: string;
  readonly peak_source: string | null;
  readonly vram_peak_at: PeakAt | null;
  readonly failure: Failure | null;
  readonly file: string | null;
  readonly is_ours: boolean;
  readonly is_rerun: boolean;
  readonly variables: ReadonlyArray<Variable> | null;
  readonly line: number | null;
  readonly line_source: string | null;
  readonly in_run: boolean;
  readonly swing: number;
  readonly spike: number;
  readonly vram_peak: number | null;
  readonly vram_sampled: boolean;
  readonly peaked_in_training: boolean;
}

export interface Cell {
  readonly execution_count: number | null;
  readonly cell_id: string | null;
  readonly started_at: number;
  readonly seconds: number;
  readonly status: "ok" | "error" | "interrupted" | "running" | "killed";
  readonly ram: Span;
  readonly peak_sampled: boolean;
  readonly peak_line: number | null;
  readonly vram: Readonly<Record<string, Vram>>;
  readonly run_count: number;
  readonly runs: ReadonlyArray<Run>;
  readonly peak_at: PeakAt | null;
  readonly total: Span | null;
  readonly clusters: Readonly<Record<string, ClusterUse>>;
  readonly overflow: Span | null;
  readonly _view: CellView;
}

export interface Origin {
  readonly execution_count: number | null;
  readonly cell_id: string | null;
  readonly line: number;
  readonly source: string;
}

export interface VariableView {
  readonly detail: string;
  readonly gpu_bytes: number;
  readonly mapped: number;
  readonly is_partial: boolean;
  readonly convertible: boolean;
  readonly origin: Origin | null;
  readonly token: string;
}

export interface Variable {
  readonly name: string;
  readonly type: string;
  readonly estimated: boolean;
  readonly bytes: number;
  readonly reclaimable: number | null;
  readonly cluster_bytes: number | null;
  readonly _view: VariableView;
}

export interface Command {
  readonly name: string;
  readonly arguments: ReadonlyArray<string>;
}

export interface OfferView {
  readonly token: string;
  readonly action: Command;
}

export interface Offer {
  readonly label: string;
  readonly command: string;
  readonly bytes: number | null;
  readonly _view: OfferView;
}

export interface RemedyView {
  readonly action: Command | null;
}

export interface Remedy {
  readonly text: string;
  readonly code: string | null;
  readonly _view: RemedyView;
}

export interface FindingView {
  readonly cause: string;
  readonly peaked_in: number | null;
  readonly parts: Parts | null;
  readonly failed_in: string | null;
  readonly by_guard: boolean;
  readonly in_hindsight: string;
  readonly caution: string;
  readonly gain: number;
  readonly urgent: boolean;
}

export interface Finding {
  readonly id: string;
  readonly kind: string;
  readonly names: ReadonlyArray<string>;
  readonly message: string;
  readonly fixes: ReadonlyArray<Offer>;
  readonly origin: Origin | null;
  readonly remedies: ReadonlyArray<Remedy>;
  readonly _view: FindingView;
}

export interface SnapshotView {
  readonly notebook: string | null;
  readonly is_script: boolean;
  readonly rerun: string | null;
  readonly unwatched_cells: number;
  readonly clusters: ReadonlyArray<Cluster>;
  readonly guard: number | null;
  readonly overflow_from: number | null;
  readonly notes: ReadonlyArray<string>;
  readonly dismissed: number;
  readonly is_masked: boolean;
  readonly scan_cut_short: boolean;
  readonly lacks_gpu: boolean;
}

export interface Snapshot {
  readonly format: number;
  readonly taken_at: number;
  readonly ram: Ram;
  readonly gpus: ReadonlyArray<Gpu>;
  readonly cells: ReadonlyArray<Cell>;
  readonly variables: ReadonlyArray<Variable>;
  readonly findings: ReadonlyArray<Finding>;
  readonly _view: SnapshotView;
}

export interface Sample {
  readonly t: number;
  readonly rss: number;
  readonly file: number | null;
  readonly children: number | null;
  readonly available: number | null;
  readonly gpus: Readonly<Record<string, GpuReading>>;
  readonly clusters: Readonly<Record<string, ClusterReading>>;
  readonly overflow: number | null;
}

export interface EpochStart {
  readonly t: number;
  readonly cell: number;
  readonly kind: string;
  readonly epoch: number;
}

export interface Crash {
  readonly journal: string;
  readonly died_at: number;
  readonly out_of_memory: boolean;
  readonly verdict: string;
  readonly cell: Cell | null;
  readonly epoch: EpochStart | null;
  readonly samples: ReadonlyArray<Sample>;
  readonly snapshot: Snapshot;
}

export interface Update {
  readonly status: "absent" | "watching" | "off" | "dead";
  readonly journal: string | null;
  readonly cursor: string;
  readonly reset: boolean;
  readonly samples: ReadonlyArray<Sample>;
  readonly cells: ReadonlyArray<Cell>;
  readonly epochs: ReadonlyArray<EpochStart>;
  readonly state: Snapshot | null;
  readonly crash: Crash | null;
}

export interface Kernel {
  readonly pid: number;
  readonly kernel_id: string | null;
  readonly notebook: string | null;
  readonly ram: number;
  readonly children: number;
  readonly vram: number | null;
  readonly idle_seconds: number | null;
  readonly is_busy: boolean;
  readonly is_watched: boolean;
}

export interface Kernels {
  readonly kernels: ReadonlyArray<Kernel>;
  readonly ram: Ram;
}

export interface NotebookCell {
  readonly cell_id: string;
  readonly source: string;
  readonly pending: boolean;
}

export interface Request {
  readonly op: "fix" | "free" | "float32" | "attach" | "start" | "dismiss" | "why" | "near_limit" | "overflow" | "sources" | "rescan" | "plan" | "unmask";
  readonly target: string;
  readonly cells: ReadonlyArray<NotebookCell>;
  readonly token: string;
  readonly seen: number;
  readonly version: string;
}

export interface CellChange {
  readonly cell_id: string | null;
  readonly label: string;
  readonly old_source: string;
  readonly new_source: string;
  readonly diff: string;
}

export interface Splice {
  readonly cell_id: string | null;
  readonly start: number;
  readonly end: number;
  readonly text: string;
  readonly rank: number;
  readonly deletes: string;
}

export interface PlannedEdit {
  readonly kind: string;
  readonly summary: string;
  readonly names: ReadonlyArray<string>;
  readonly exact: boolean;
  readonly safety: string;
  readonly caution: string;
  readonly changes: ReadonlyArray<CellChange>;
  readonly splices: ReadonlyArray<Splice>;
  readonly expected_peak: number;
}

export interface Forecast {
  readonly edits: ReadonlyArray<number>;
  readonly cell_peaks: ReadonlyArray<number>;
  readonly vram: number | null;
}

export interface CellPeak {
  readonly cell_id: string | null;
  readonly label: string;
  readonly recorded: number;
  readonly expected: number;
}

export interface Advice {
  readonly text: string;
  readonly remedies: ReadonlyArray<Remedy>;
}

export interface Plan {
  readonly recorded_peak: number;
  readonly expected_peak: number;
  readonly recorded_vram: number | null;
  readonly expected_vram: number | null;
  readonly may_stay: number;
  readonly edits: ReadonlyArray<PlannedEdit>;
  readonly forecasts: ReadonlyArray<Forecast>;
  readonly cells: ReadonlyArray<CellPeak>;
  readonly advice: ReadonlyArray<Advice>;
  readonly notes: ReadonlyArray<string>;
  readonly is_rough: boolean;
  readonly ran_out: boolean;
}

export interface Outcome {
  readonly message: string;
  readonly ok: boolean;
  readonly action: Command | null;
  readonly code: string | null;
  readonly after_cell: string | null;
  readonly plan: Plan | null;
  readonly unmasked: Snapshot | null;
}
