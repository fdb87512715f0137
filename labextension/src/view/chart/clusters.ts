import { size } from "../format";
import type { History } from "../history";
import type { Cell, ClusterReading, Sample, Span } from "../records";
import type { Panel, Point, Series } from "./panels";

const MOST_CLUSTERS = 2;

/** All clusters' workers together. */
export function usedByWorkers(sample: Sample): number {
  return Object.values(sample.clusters).reduce((sum, { used }) => sum + used, 0);
}

/** The latest clusters in the curve, so that one keeps its plot after it has been closed. */
export function clusterPanels(history: History): Panel[] {
  const addresses = new Set<string>();
  for (const sample of history.samples)
    for (const address in sample.clusters) addresses.add(address);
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
