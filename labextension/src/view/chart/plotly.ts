import type * as Plotly from "plotly.js";

let loading: Promise<typeof Plotly> | undefined;

/** Loaded on first use, which keeps a megabyte out of JupyterLab's start. */
export function loadPlotly(): Promise<typeof Plotly> {
  return (loading ??= importPrivately());
}

/** The bundle takes over `window.Plotly`, where the user's own figures expect every trace type. */
async function importPrivately(): Promise<typeof Plotly> {
  const theirs: unknown = Reflect.get(window, "Plotly");
  const { default: ours } = await import("plotly.js-basic-dist-min");
  if (Reflect.get(window, "Plotly") === ours) Reflect.set(window, "Plotly", theirs);
  return ours;
}
