import type { PlotlyHTMLElement } from "plotly.js";
import type { RefObject } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";

import { size } from "../format";
import type { History } from "../history";
import type { Host } from "../host";
import { ownKeys } from "../keyboard";
import type { Cell } from "../records";
import type { Palette } from "../theme";
import { figureOf } from "./figure";
import { loadPlotly } from "./plotly";
import { Readout } from "./Readout";
import { cellAt, MARGIN, nextCellLeft, sceneOf, type Range, type Scene } from "./scene";

const CONFIG = {
  displayModeBar: false,
  showTips: false,
  doubleClick: false,
  showAxisDragHandles: false,
} as const;

const DOUBLE_CLICK_MS = 300;

interface Props {
  readonly host: Host;
  readonly history: History;
  readonly palette: Palette;
  readonly height: number;
  readonly choose: (cell: Cell) => void;
}

export function Chart({ host, history, palette, height, choose }: Props) {
  const frame = useRef<HTMLDivElement>(null);
  const plot = useRef<HTMLDivElement>(null);
  const { width, visible } = useExposure(frame);
  const [zoom, setZoom] = useState<Range | null>(null);
  const [pointer, setPointer] = useState<number | null>(null);
  const [dragging, setDragging] = useState(false);
  const [failed, setFailed] = useState(false);
  const scene = useMemo(() => sceneOf(history, width, height, zoom), [history, width, height, zoom]);

  useEffect(() => {
    const node = plot.current;
    if (!node || !visible || dragging || scene.width === 0) return;
    let stale = false;
    loadPlotly().then(
      async (Plotly) => {
        if (stale) return;
        const start = performance.now();
        const { data, layout } = figureOf(scene, palette, getComputedStyle(node).fontFamily);
        followZoom(await Plotly.react(node, data, layout, CONFIG), scene, setZoom);
        performance.clearMeasures("memwatch-draw");
        performance.measure("memwatch-draw", { start });
      },
      () => setFailed(true),
    );
    return () => (stale = true);
  }, [scene, palette, visible, dragging]);

  useEffect(() => {
    const node = plot.current;
    return () => void (node?.hasChildNodes() && loadPlotly().then((Plotly) => Plotly.purge(node)));
  }, []);

  // A redraw would end the drag that selects a range.
  const holdStill = (): void => {
    setDragging(true);
    const release = new AbortController();
    const resume = (): void => {
      release.abort();
      setTimeout(() => setDragging(false));
    };
    for (const type of ["pointerup", "pointercancel"]) window.addEventListener(type, resume, release);
  };
  const leftOf = (event: MouseEvent): number =>
    event.clientX - (frame.current?.getBoundingClientRect().left ?? 0);
  const chooseAt = (left: number): void => {
    const cell = cellAt(scene, left);
    if (cell) choose(cell);
  };

  // Plotly covers the page while the button is down, so the browser never reports a double click.
  const firstClick = useRef<number | null>(null);
  const onClick = (event: MouseEvent): void => {
    const left = leftOf(event);
    if (!zoom) {
      chooseAt(left);
    } else if (firstClick.current === null) {
      firstClick.current = window.setTimeout(() => {
        firstClick.current = null;
        chooseAt(left);
      }, DOUBLE_CLICK_MS);
    } else {
      window.clearTimeout(firstClick.current);
      firstClick.current = null;
      setZoom(null);
    }
  };

  const onKeyDown = (event: KeyboardEvent): void => {
    if (event.key === "ArrowLeft" || event.key === "ArrowRight")
      setPointer(nextCellLeft(scene, pointer, { backwards: event.key === "ArrowLeft" }));
    else if (event.key === "Enter" && pointer !== null) chooseAt(pointer);
    else return;
    event.preventDefault();
    event.stopPropagation(); // or a notebook would take Enter to edit the cell
  };
  const inside = pointer !== null && pointer >= MARGIN.l && pointer <= width - MARGIN.r;

  return (
    <figure class="mw-chart">
      <div
        ref={frame}
        class="mw-frame"
        style={{ height: `${scene.height}px` }}
        onPointerDown={holdStill}
        onPointerMove={(event) => setPointer(leftOf(event))}
        onPointerLeave={() => setPointer(null)}
        onClick={onClick}
        tabIndex={0}
        role="group"
        aria-label="Chart. The arrow keys step through the cells, and Enter goes to one."
        {...ownKeys(host)}
        onKeyDown={onKeyDown}
        onBlur={() => setPointer(null)}
      >
        <div ref={plot} class="mw-plot" role="img" aria-label={describe(scene)} />
        {failed && <p class="mw-empty">The chart's code did not load. Reload the page to try again.</p>}
        {inside && !dragging && <Readout scene={scene} left={pointer} />}
      </div>
      <figcaption class="mw-legend">
        <Legend scene={scene} />
        {zoom && (
          <button class="mw-link" onClick={() => setZoom(null)}>
            Show all
          </button>
        )}
      </figcaption>
    </figure>
  );
}

function Legend({ scene: { panels, history } }: { scene: Scene }) {
  const series = new Map(panels.flatMap((panel) => panel.series.map((each) => [each.name, each])));
  const keys = [...series.values(), { name: "Peak", style: "mark", color: "peak" }];
  if (history.epochs.some(({ kind }) => kind === "fit"))
    keys.push({ name: "Epoch", style: "tick", color: "kernel" });
  return (
    <>
      {keys.map(({ name, style, color }) => (
        <span key={name}>
          <i class={`mw-key mw-key-${style}`} style={{ color: `var(--mw-${color})` }} />
          {name}
        </span>
      ))}
    </>
  );
}

function describe({ history: { cells, samples } }: Scene): string {
  const peak = Math.max(0, ...cells.map(({ ram }) => ram.peak), ...samples.map(({ rss }) => rss));
  return `Memory over time${peak ? `, peaking at ${size(peak)}` : ""}. The Cells tab has the figures.`;
}

function followZoom(plot: PlotlyHTMLElement, { timeline }: Scene, setZoom: (zoom: Range) => void): void {
  plot.removeAllListeners("plotly_relayout");
  plot.on("plotly_relayout", ({ "xaxis.range[0]": from, "xaxis.range[1]": to }) => {
    if (from !== undefined && to !== undefined) setZoom([timeline.timeAt(from), timeline.timeAt(to)]);
  });
}

/** An element's width, and whether anyone can see it. */
function useExposure(ref: RefObject<HTMLElement | null>): { width: number; visible: boolean } {
  const [width, setWidth] = useState(0);
  const [visible, setVisible] = useState(false);
  useEffect(() => {
    const node = ref.current;
    if (!node) return;
    const resizes = new ResizeObserver(() => setWidth(node.clientWidth));
    const crossings = new IntersectionObserver((entries) =>
      setVisible(entries.at(-1)?.isIntersecting ?? false),
    );
    resizes.observe(node);
    crossings.observe(node);
    return () => {
      resizes.disconnect();
      crossings.disconnect();
    };
  }, [ref]);
  return { width, visible };
}
