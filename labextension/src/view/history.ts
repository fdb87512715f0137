import type {
  Cell,
  CodeLine,
  Crash,
  EpochStart,
  Finding,
  Gpu,
  GpuReading,
  PeakAt,
  Run,
  Ram,
  Sample,
  Snapshot,
  Update,
} from "./records";
import { highest, thin } from "./thin";
import { Timeline } from "./timeline";

/** What a journal has in the place of private text. */
export const HIDDEN = "<hidden>";
const RECENT_CELLS = 200;
const NOTABLE_CELLS = 100;
const MOST_SAMPLES = 12_000;
const MOST_EPOCHS = 2_000;
const BUCKETS = 600;

/** What a view knows of one kernel process. Each list is bounded and in order of time. */
export interface History {
  readonly status: Update["status"];
  readonly journal: string | null;
  readonly samples: readonly Sample[];
  /** Without those that have only our own commands. */
  readonly cells: readonly Cell[];
  /** The serial of the last cell to end, ours too. */
  readonly lastEnded: number;
  readonly epochs: readonly EpochStart[];
  readonly state: Snapshot | null;
  readonly crash: Crash | null;
}

export const NO_HISTORY: History = {
  status: "absent",
  journal: null,
  samples: [],
  cells: [],
  lastEnded: 0,
  epochs: [],
  state: null,
  crash: null,
};

export function runningCell({ cells, status }: History): Cell | undefined {
  const last = cells.at(-1);
  return status === "watching" && last?.status === "running" ? last : undefined;
}

/** Leaves out each run that a later one of its cell has made history. */
export function latestRuns(cells: readonly Cell[]): Cell[] {
  const ended = cells.filter(({ status, cell_id }) => cell_id && status !== "running");
  const last = new Map(ended.map(({ cell_id, _view }) => [cell_id, _view.serial]));
  return cells.filter(({ cell_id, _view }) => !_view.is_rerun && _view.serial >= (last.get(cell_id) ?? 0));
}

/** The serials of the cells that have ended, and of which the journal hides something. */
export function maskedCells({ cells }: History): number[] {
  const texts = ({ _view, peak_at }: Cell) => [_view.title, _view.peak_source, peak_at?.source];
  return cells
    .filter((cell) => cell.status !== "running" && texts(cell).some((text) => text?.includes(HIDDEN)))
    .map(({ _view }) => _view.serial);
}

export function unmasked(known: History, whole: Snapshot): History {
  const isLater = known.state && known.state.taken_at > whole.taken_at;
  const cells = merge(known.cells, whole.cells.filter(isUsers), (cell) => cell._view.serial);
  return { ...known, cells, state: isLater ? known.state : { ...whole, cells: [] } };
}

/** Whether a finding is about a line's peak, where the others are about data that is still there. */
export function isAboutPeak({ kind }: Finding): boolean {
  return ["peak", "blowup", "sparse", "strings", "oom", "step"].includes(kind);
}

/** The run whose training step peaked highest, if any was measured. */
export function highestStep({ runs }: Cell): Run | undefined {
  const measured = runs.filter(({ parts }) => parts);
  return highest(measured, 1, ({ parts }) => parts?._view.peak ?? 0)[0];
}

export function hasPeakDetail(cell: Cell): boolean {
  return Boolean(cell.peak_at ?? cell._view.vram_peak_at ?? highestStep(cell));
}

/** The cell whose peak a finding is about. The origin is the peak's line or, for one in a file, a caller. */
export function peakBehind({ cells }: History, finding: Finding): Cell | undefined {
  const { origin } = finding;
  if (!origin || !isAboutPeak(finding) || finding._view.parts) return undefined;
  const isOrigin = (at: CodeLine | PeakAt): boolean =>
    at.execution_count === origin.execution_count && at.line === origin.line;
  const matches = cells.filter(({ peak_at: at }) => at && (isOrigin(at) || at._view.callers.some(isOrigin)));
  // Several cells can peak in one function. The finding may say which is meant.
  return matches.find(({ _view }) => _view.serial === finding._view.peaked_in) ?? matches.at(-1);
}

/** Gives back `known` itself if the update holds nothing new. */
export function extend(known: History, update: Update): History {
  const base = update.reset || update.journal !== known.journal ? NO_HISTORY : known;
  const news = update.samples.length + update.cells.length + update.epochs.length > 0;
  if (base === known && update.status === known.status && !news && !update.state && !update.crash)
    return known;

  const cells = boundCells(merge(base.cells, update.cells.filter(isUsers), (cell) => cell._view.serial));
  const ended = update.cells.filter(({ status }) => status !== "running").map(({ _view }) => _view.serial);
  const samples = merge(base.samples, update.samples, (sample) => sample.t);
  return {
    status: update.status,
    journal: update.journal,
    cells,
    lastEnded: Math.max(base.lastEnded, ...ended),
    samples: boundSamples(samples, cells),
    epochs: merge(base.epochs, update.epochs, (epoch) => epoch.t).slice(-MOST_EPOCHS),
    state: update.state ?? base.state,
    crash: update.crash ?? base.crash,
  };
}

/** The last moments of a dead kernel, in the shape that the chart draws. */
export function lastMoments({ journal, samples, cell, epoch, snapshot }: Crash): History {
  const cells = merge(snapshot.cells, cell ? [cell] : [], (each) => each._view.serial);
  const state = { ...snapshot, gpus: [] }; // a full GPU raises an error; it is RAM that kills
  return {
    status: "dead",
    journal,
    samples,
    cells,
    lastEnded: 0,
    epochs: epoch ? [epoch] : [],
    state,
    crash: null,
  };
}

/** The snapshot's figures, or the sampler's where those are newer. */
export function currentRam({ samples }: History, { ram, taken_at }: Snapshot): Ram {
  const last = samples.at(-1);
  if (!last || last.t < taken_at) return ram;
  return {
    ...ram,
    rss: last.rss,
    children: last.children ?? ram.children,
    available: last.available ?? ram.available,
    overflow: last.overflow,
  };
}

export function currentVram({ samples }: History, { taken_at }: Snapshot, gpu: Gpu): GpuReading {
  const last = samples.findLast((sample) => sample.t < taken_at || gpu.uuid in sample.gpus);
  const reading = last && last.t >= taken_at ? last.gpus[gpu.uuid] : undefined;
  // Only the kernel can ask a framework for its live tensors.
  return reading ? { ...reading, live: reading.live ?? gpu._view.now.live } : gpu._view.now;
}

function isUsers({ _view }: Cell): boolean {
  return !_view.is_ours;
}

function merge<T>(old: readonly T[], fresh: readonly T[], keyOf: (item: T) => number): readonly T[] {
  if (fresh.length === 0) return old;
  const all = [...old, ...fresh].sort((a, b) => keyOf(a) - keyOf(b));
  return all.filter((item, index) => index === all.length - 1 || keyOf(all[index + 1] as T) !== keyOf(item));
}

function boundCells(cells: readonly Cell[]): readonly Cell[] {
  if (cells.length <= RECENT_CELLS + NOTABLE_CELLS) return cells;
  const older = cells.slice(0, -RECENT_CELLS);
  const [record] = highest(older, 1, (cell) => cell.ram.peak);
  const notable = highest(older, NOTABLE_CELLS, (cell) =>
    cell === record ? Number.MAX_VALUE : cell._view.swing,
  );
  return [...notable, ...cells.slice(-RECENT_CELLS)];
}

function boundSamples(samples: readonly Sample[], cells: readonly Cell[]): readonly Sample[] {
  if (samples.length <= MOST_SAMPLES) return samples;
  const timeline = new Timeline(cells, samples[0]?.t ?? 0, samples.at(-1)?.t ?? 0);
  const bucketOf = ({ t }: Sample): number => Math.floor((timeline.positionOf(t) / timeline.width) * BUCKETS);
  const vram = (figure: keyof GpuReading) => (sample: Sample) =>
    Object.values(sample.gpus).reduce((sum, reading) => sum + (reading[figure] ?? 0), 0);
  const figures = [
    (s: Sample) => s.rss,
    (s: Sample) => s.children ?? 0,
    (s: Sample) => Object.values(s.clusters).reduce((sum, { used }) => sum + used, 0),
    vram("device"),
    vram("process"),
    vram("live"),
  ];
  const kept = new Set(figures.flatMap((figure) => thin(samples, bucketOf, figure)));
  return samples.filter((sample) => kept.has(sample));
}
