import type { History } from "../history";
import { size } from "../format";
import type { Cell, ClusterReading, Gpu, Sample, Span } from "../records";
import type { Palette } from "../theme";
import { highest } from "../thin";

const USUAL_GPUS = 2;
const MOST_GPUS = 4;
const MOST_CLUSTERS = 2;

export interface Point {
  readonly t: number;
  readonly value: number;
}

export interface Series {
  readonly name: string;
  readonly color: keyof Palette;
  readonly style: "area" | "shade" | "line" | "dots";
  readonly points: readonly Point[];
  /** Drawn on top of this much, which is not part of its own figure. */
  readonly base?: Series;
}

/** One of the chart's stacked plots: RAM, overflow, a cluster's workers, or a GPU. */
export interface Panel {
  readonly title: string | null;
  readonly series: readonly Series[];
  readonly spanOf: (cell: Cell) => Span | null;
  readonly limits: readonly { label: string; value: number; color: keyof Palette }[];
}

export function panelsOf(history: History): Panel[] {
  const gpus = (history.state?.gpus ?? []).map((gpu) => gpuPanel(history, gpu));
  const use = ({ series }: Panel): number =>
    series.reduce((sum, { color, points }) => sum + (color === "gpu" ? (points.at(-1)?.value ?? 0) : 0), 0);
  const drawn = gpus.filter(({ series }) => series.length > 0);
  const count = Math.min(MOST_GPUS, Math.max(USUAL_GPUS, drawn.filter((panel) => use(panel) > 0).length));
  return [
    ramPanel(history),
    ...overflowPanels(history),
    ...clusterPanels(history),
    ...highest(drawn, count, use),
  ];
}

function sampled({ samples }: History, figure: (sample: Sample) => number | null | undefined): Point[] {
  const points: Point[] = [];
  for (const sample of samples) {
    const value = figure(sample);
    if (typeof value === "number") points.push({ t: sample.t, value });
  }
  return points;
}

/** Samples, joined by the kernel's own readings, which catch cells and fixes too quick to be sampled. */
function measured(history: History, points: Point[], spanOf: Panel["spanOf"], now: number | null): Point[] {
  for (const cell of history.cells) {
    const span = spanOf(cell);
    if (!span) continue;
    points.push({ t: cell.started_at, value: span.start });
    if (cell.status !== "running" && cell.status !== "killed")
      points.push({ t: cell.started_at + cell.seconds, value: span.end });
  }
  if (history.state && now !== null) points.push({ t: history.state.taken_at, value: now });
  return points.sort((a, b) => a.t - b.t);
}

function ramPanel(history: History): Panel {
  const { state } = history;
  const spanOf = (cell: Cell): Span => cell.ram;
  const resident = sampled(history, (sample) => sample.rss);
  const points = measured(history, resident, spanOf, state?.ram.rss ?? null);
  const kernel: Series = { name: "Kernel", color: "kernel", style: "area", points };
  const series: Series[] = [
    kernel,
    { name: "File-backed", color: "file", style: "shade", points: sampled(history, (sample) => sample.file) },
    {
      name: "Children",
      color: "children",
      style: "line",
      points: sampled(history, (s) => s.children),
      base: kernel,
    },
  ];
  const limits: Panel["limits"][number][] = [];
  if (state?.ram.limit)
    limits.push({ label: `limit ${size(state.ram.limit)}`, value: state.ram.limit, color: "danger" });
  if (state?._view.guard) {
    // The guard leaves out file-backed pages, which the curve includes.
    const file = history.samples.at(-1)?.file ?? 0;
    const label = `guard ${size(state._view.guard)}${file > 0 ? " + file-backed" : ""}`;
    limits.push({ label, value: state._view.guard + file, color: "peak" });
  }
  return {
    title: null,
    series: series.filter(({ points }) => points.some(({ value }) => value > 0)),
    spanOf,
    limits,
  };
}

/** A plot of its own, since it is no part of RAM and can be many times as large. */
function overflowPanels(history: History): Panel[] {
  const spanOf = (cell: Cell): Span | null => cell.overflow;
  const onDisk = sampled(history, (sample) => sample.overflow ?? 0);
  const points = measured(history, onDisk, () => null, history.state?.ram.overflow ?? null);
  if (!points.some(({ value }) => value > 0) && !history.cells.some(spanOf)) return [];
  const series: Series = { name: "On disk", color: "overflow", style: "area", points };
  return [{ title: "Overflow", series: [series], spanOf, limits: [] }];
}

/** The latest clusters in the curve, so that one keeps its plot after it has been closed. */
function clusterPanels(history: History): Panel[] {
  const addresses = new Set<string>();
  for (const sample of history.samples) for (const address in sample.clusters) addresses.add(address);
  const shown = [...addresses].slice(-MOST_CLUSTERS);
  // Plotly reads markup in a title, so the address is never part of it.
  return shown.map((address, index) =>
    clusterPanel(history, address, shown.length > 1 ? `Workers ${index + 1}` : "Workers"),
  );
}

function clusterPanel({ samples }: History, address: string, title: string): Panel {
  const readings = samples.flatMap((sample) => {
    const reading = sample.clusters[address];
    return reading ? [{ t: sample.t, reading }] : [];
  });
  const pointsOf = (figure: Exclude<keyof ClusterReading, "limit">): Point[] =>
    readings.map(({ t, reading }) => ({ t, value: reading[figure] }));
  const used: Series = { name: "In RAM", color: "children", style: "area", points: pointsOf("used") };
  const series: Series[] = [
    used,
    { name: "Unmanaged", color: "children", style: "shade", points: pointsOf("unmanaged") },
    { name: "Spilled", color: "muted", style: "dots", points: pointsOf("spilled"), base: used },
  ];
  const limit = readings.at(-1)?.reading.limit;
  return {
    title,
    series: series.filter(({ points }) => points.some(({ value }) => value > 0)),
    spanOf: (cell: Cell): Span | null => cell.clusters[address]?.workers ?? null,
    limits: limit ? [{ label: `limit ${size(limit)}`, value: limit, color: "danger" }] : [],
  };
}

function gpuPanel(history: History, { uuid, total, _view }: Gpu): Panel {
  const pointsOf = (figure: "device" | "process" | "live"): Point[] => {
    const points = sampled(history, (sample) => sample.gpus[uuid]?.[figure]);
    return measured(history, points, (cell) => cell.vram[uuid]?.[figure] ?? null, _view.now[figure]);
  };
  const series: Series[] = [
    { name: "Live", color: "gpu", style: "area", points: pointsOf("live") },
    { name: "Held", color: "gpu", style: "line", points: pointsOf("process") },
    { name: "Whole device", color: "muted", style: "dots", points: pointsOf("device") },
  ];
  return {
    title: `GPU ${_view.index}${_view.unified ? ", within RAM" : ""}`,
    series: series.filter(({ points }) => points.length > 0),
    spanOf: (cell) => cell.vram[uuid]?.live ?? null,
    limits: total && !_view.unified ? [{ label: `total ${size(total)}`, value: total, color: "danger" }] : [],
  };
}
