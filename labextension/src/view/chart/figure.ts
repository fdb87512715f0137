/** The Plotly figure. Plotly reads markup in any text, so no name or source line is ever put in it. */
import type { Annotations, Layout, LayoutAxis, PlotData, Shape } from "plotly.js";

import { prompt, size } from "../format";
import { latestRuns } from "../history";
import { NEAR_LIMIT } from "../records";
import { fade, type Palette } from "../theme";
import { highest, thin } from "../thin";
import { bisect, type Band } from "../timeline";
import type { Panel, Series } from "./panels";
import { MARGIN, PANEL_GAP, valueAt, type Scene } from "./scene";

const MOST_PEAKS = 24;
const MOST_PEAK_LABELS = 3;
const LABEL_WIDTH = 60;
const LABEL_HEIGHT = 15;
const CHARACTER_WIDTH = 6;

type Trace = Partial<PlotData>;
type Axis = "y" | "y2";

export interface Figure {
  readonly data: Trace[];
  readonly layout: Partial<Layout>;
}

export function figureOf(scene: Scene, palette: Palette, family: string): Figure {
  const [from, to] = scene.range;
  const bands = scene.timeline.bands.filter((band) => band.to > from && band.from < to);
  const data: Trace[] = [];
  const shapes = bandShapes(scene, bands, palette);
  const annotations: Partial<Annotations>[] = [];
  const axes: Record<string, Partial<LayoutAxis>> = {};

  const plotHeight = scene.height - MARGIN.t - MARGIN.b;
  let above = 0;
  for (const [index, panel] of scene.panels.entries()) {
    const suffix = index === 0 ? "" : String(index + 1);
    const yaxis = `y${suffix}` as Axis;
    const height = scene.panelHeights[index] ?? 0;
    const domain = [Math.max(0, 1 - (above + height) / plotHeight), 1 - above / plotHeight] as const;
    above += height + PANEL_GAP;

    const curves = panel.series.map((series) => curve(scene, series, palette));
    const reach = Math.max(
      1,
      ...curves.flatMap(heights),
      ...bands.map(({ cell }) => panel.spanOf(cell)?.peak ?? 0),
    );
    const near = panel.limits.filter(({ value }) => value <= reach * NEAR_LIMIT);
    // The highest peak's label has to stay below the captions, in a low panel too.
    const headroom = Math.max(1.1, height / Math.max(height / 2, height - LABEL_HEIGHT, 1));
    const top = Math.max(reach * headroom, ...near.map(({ value }) => value * 1.03));
    const ticks = index === 0 ? epochTicks(scene, panel, palette) : [];
    const marks = peakMarks(scene, panel, bands, near, top / height, palette);
    data.push(...[...curves.toReversed(), ...marks, ...ticks].map((trace) => ({ ...trace, yaxis })));
    axes[`yaxis${suffix}`] = { ...sizeAxis(top, height, palette), domain: [...domain] };

    const caption = {
      xref: "paper",
      yref: "paper",
      y: domain[1],
      yanchor: "bottom",
      showarrow: false,
    } as const;
    if (panel.title) annotations.push({ ...caption, x: 0, xanchor: "left", text: panel.title });
    for (const [rank, limit] of panel.limits.entries()) {
      const color = palette[limit.color];
      if (near.includes(limit)) {
        const line = { color: fade(color, 0.7), width: 1, dash: "dash" } as const;
        shapes.push({
          type: "line",
          xref: "paper",
          x0: 0,
          x1: 1,
          yref: yaxis,
          y0: limit.value,
          y1: limit.value,
          line,
        });
        const side =
          rank === 0
            ? ({ x: 1, xanchor: "right" } as const)
            : ({ x: 0, xanchor: "left", yanchor: "top" } as const);
        annotations.push({
          ...caption,
          ...side,
          yref: yaxis,
          y: limit.value,
          text: limit.label,
          font: { color },
        });
      } else if (rank === 0) {
        annotations.push({ ...caption, x: 1, xanchor: "right", text: `${limit.label} ↑` });
      }
    }
  }

  const lowest = scene.panels.length > 1 ? (`y${scene.panels.length}` as Axis) : "y";
  const layout: Partial<Layout> = {
    ...axes,
    xaxis: { ...cellAxis(scene, bands), anchor: lowest },
    width: scene.width,
    height: scene.height,
    margin: MARGIN,
    font: { family, size: 10.5, color: palette.muted },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    hovermode: false,
    dragmode: "zoom",
    shapes,
    annotations,
  };
  return { data, layout };
}

function heights(trace: Trace): number[] {
  return trace.y as number[];
}

function curve({ timeline, range, pixel }: Scene, series: Series, palette: Palette): Trace {
  const { name, style, points, base } = series;
  const [from, to] = [timeline.timeAt(range[0]), timeline.timeAt(range[1])];
  const first = Math.max(0, bisect(points, ({ t }) => t >= from) - 1);
  const placed = points.slice(first, bisect(points, ({ t }) => t > to) + 1).map(({ t, value }) => ({
    x: timeline.positionOf(t),
    y: value + ((base && valueAt(base, t)) ?? 0),
  }));
  const shown = thin(
    placed,
    ({ x }) => Math.floor(x / pixel / 2),
    ({ y }) => y,
  );
  const color = palette[series.color];
  const looks: Record<Series["style"], Trace> = {
    area: { line: { color, width: 1.75 }, fill: "tozeroy", fillcolor: fade(color, 0.12) },
    shade: { line: { width: 0 }, fill: "tozeroy", fillcolor: fade(color, 0.35) },
    line: { line: { color: fade(color, 0.75), width: 1 } },
    dots: { line: { color, width: 1, dash: "dot" } },
  };
  return { name, mode: "lines", x: shown.map(({ x }) => x), y: shown.map(({ y }) => y), ...looks[style] };
}

/** A mark at each peak that stands clear of its cell's start and end, on a stem down to the sampled curve. */
function peakMarks(
  scene: Scene,
  panel: Panel,
  bands: Band[],
  drawnLimits: Panel["limits"],
  bytesPerPixel: number,
  palette: Palette,
): Trace[] {
  const { timeline } = scene;
  const points = panel.series[0]?.points ?? [];
  const peaks = bands.flatMap((band) => {
    const span = panel.spanOf(band.cell);
    return span
      ? [{ band, peak: span.peak, pixels: (span.peak - Math.max(span.start, span.end)) / bytesPerPixel }]
      : [];
  });
  const [record] = highest(peaks, 1, ({ peak }) => peak);
  const clear = peaks.filter(({ pixels }) => pixels >= 3);
  const marks = highest(clear, MOST_PEAKS, (each) => (each === record ? Number.MAX_VALUE : each.pixels)).map(
    ({ band, peak }) => {
      const [from, to] = [timeline.timeAt(band.from), timeline.timeAt(band.to)];
      const within = points.slice(
        bisect(points, ({ t }) => t > from),
        bisect(points, ({ t }) => t >= to),
      );
      const [top] = highest(within, 1, ({ value }) => value);
      const x = top ? timeline.positionOf(top.t) : (band.from + band.to) / 2;
      const span = panel.spanOf(band.cell);
      return {
        x,
        peak,
        foot: top?.value ?? Math.min(span?.start ?? peak, span?.end ?? peak),
        cell: band.cell,
      };
    },
  );
  if (marks.length === 0) return [];
  const color = palette.peak;
  const stems: Trace = {
    name: "Stems",
    mode: "lines",
    x: marks.flatMap(({ x }) => [x, x, null]),
    y: marks.flatMap(({ foot, peak }) => [foot, peak, null]),
    line: { color: fade(color, 0.6), width: 1 },
  };
  const symbol = marks.map(({ cell }) => (cell.peak_sampled ? "diamond-open" : "diamond"));
  const [x, y] = [marks.map((mark) => mark.x), marks.map((mark) => mark.peak)];
  const room = LABEL_WIDTH * scene.pixel;
  // An earlier run of a cell keeps its mark, and leaves the figures to the latest.
  const latest = new Set(latestRuns(scene.history.cells));
  const current = marks.filter(({ cell }) => latest.has(cell));
  // The first limit has its label above its line at the right, and the guard below its line at the left.
  const hitsLimitLabel = ({ x, peak }: (typeof marks)[number]): boolean =>
    drawnLimits.some((limit) => {
      const width = limit.label.length * CHARACTER_WIDTH * scene.pixel;
      const linesBelow = (limit.value - peak) / bytesPerPixel / LABEL_HEIGHT;
      return limit === panel.limits[0]
        ? Math.abs(linesBelow) < 1 && x + room > scene.range[1] - width
        : Math.abs(linesBelow - 1) < 1 && x < scene.range[0] + width;
    });
  const crowded = (mark: (typeof marks)[number]): boolean =>
    hitsLimitLabel(mark) ||
    mark.x > scene.range[1] - room * 0.8 ||
    current.some(
      (other) => (other.peak - mark.peak || other.x - mark.x) > 0 && Math.abs(other.x - mark.x) < room,
    );
  const labelled = highest(
    current.filter((mark) => !crowded(mark)),
    MOST_PEAK_LABELS,
    ({ peak }) => peak,
  );
  const text = marks.map((mark) => (labelled.includes(mark) ? ` ${size(mark.peak)}` : ""));
  const label = { text, textposition: "top right", cliponaxis: false, textfont: { color } } as const;
  return [stems, { name: "Peak", mode: "text+markers", x, y, marker: { color, size: 6, symbol }, ...label }];
}

function epochTicks(
  { history, timeline, pixel }: Scene,
  { series: [kernel] }: Panel,
  palette: Palette,
): Trace[] {
  const [x, y]: [number[], number[]] = [[], []];
  for (const { t, kind } of history.epochs) {
    const position = timeline.positionOf(t);
    const value = kernel && valueAt(kernel, t);
    if (kind !== "fit" || value === undefined || position - (x.at(-1) ?? -Infinity) < 5 * pixel) continue;
    x.push(position);
    y.push(value);
  }
  const marker = { symbol: "line-ns", size: 8, line: { color: palette.kernel, width: 1.25 } };
  return x.length > 0 ? [{ name: "Epoch", mode: "markers", x, y, marker }] : [];
}

/** One path for each kind of band: Plotly's redraw slows with the number of shapes. */
function bandShapes({ pixel, range }: Scene, bands: Band[], palette: Palette): Partial<Shape>[] {
  const paths = new Map<string, string>();
  for (const band of bands.filter(({ from, to }) => to - from >= 2 * pixel)) {
    const { status } = band.cell;
    const tint = status === "ok" ? palette.muted : status === "running" ? palette.kernel : palette.danger;
    const [from, to] = [Math.max(band.from, range[0]) + pixel / 2, Math.min(band.to, range[1]) - pixel / 2];
    const [left, right] = [from.toFixed(6), to.toFixed(6)];
    paths.set(tint, `${paths.get(tint) ?? ""}M${left},0L${left},1L${right},1L${right},0Z`);
  }
  const band = { type: "path", xref: "x", yref: "paper", layer: "below", line: { width: 0 } } as const;
  return [...paths].map(([tint, path]) => ({ ...band, path, fillcolor: fade(tint, 0.08) }));
}

/** Labels the widest cells first, and as many as fit. */
function cellAxis({ range, pixel }: Scene, bands: Band[]): Partial<LayoutAxis> {
  const labels: { at: number; half: number; text: string }[] = [];
  for (const { cell, from, to } of bands.toReversed().sort((a, b) => b.to - b.from - (a.to - a.from))) {
    const kind = to - from > 50 * pixel ? cell.runs[0]?.kind : undefined;
    const text = kind ? `${prompt(cell)} ${kind}` : prompt(cell);
    const half = ((text.length * CHARACTER_WIDTH + 4) / 2) * pixel;
    const at = Math.min(
      (Math.max(from, range[0]) + Math.min(to, range[1])) / 2,
      range[1] - half + MARGIN.r * pixel,
    );
    if (labels.every((other) => Math.abs(other.at - at) >= other.half + half))
      labels.push({ at, half, text });
  }
  const [tickvals, ticktext] = [labels.map(({ at }) => at), labels.map(({ text }) => text)];
  return {
    type: "linear",
    range: [...range],
    tickmode: "array",
    tickvals,
    ticktext,
    tickangle: 0,
    showgrid: false,
    zeroline: false,
  };
}

function sizeAxis(top: number, height: number, palette: Palette): Partial<LayoutAxis> {
  const least = top / Math.max(2.5, height / 28);
  const decade = 10 ** Math.floor(Math.log10(least));
  const step = ([1, 2, 5].find((factor) => factor * decade >= least) ?? 10) * decade;
  const tickvals = Array.from({ length: Math.floor(top / step) + 1 }, (_, index) => index * step);
  return {
    type: "linear",
    range: [0, top],
    fixedrange: true,
    tickvals,
    ticktext: tickvals.map((value) => `${value ? size(value) : "0"} `),
    gridcolor: fade(palette.muted, 0.14),
    zerolinecolor: fade(palette.muted, 0.4),
  };
}
