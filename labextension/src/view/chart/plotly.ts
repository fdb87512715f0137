import type * as Plotly from "plotly.js";

export type PlotlySource = () => Promise<{ default: typeof Plotly }>;

let source: PlotlySource = () => Promise.reject(new Error("No host has said where the chart's code is."));
let loading: Promise<typeof Plotly> | undefined;

/** Each host has its own way to keep a megabyte out of its start. */
export function providePlotly(from: PlotlySource): void {
  source = from;
}

export function loadPlotly(): Promise<typeof Plotly> {
  return (loading ??= importPrivately());
}

/** The bundle takes over `window.Plotly`, where the user's own figures expect every trace type. */
async function importPrivately(): Promise<typeof Plotly> {
  const theirs: unknown = Reflect.get(window, "Plotly");
  const { default: ours } = await source();
  if (Reflect.get(window, "Plotly") === ours) Reflect.set(window, "Plotly", theirs);
  return ours;
}
