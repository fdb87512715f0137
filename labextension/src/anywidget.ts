/** What the widget needs from anywidget beyond its interface. */
import type { AnyModel } from "@anywidget/types";

import type { PlotlySource } from "./view/chart/plotly";

type Handler = (message: unknown) => unknown;

interface RawModel {
  readonly comm?: { on_msg?: (handler: Handler) => void };
  readonly _handle_comm_msg?: Handler;
}

/** The kernel sends the chart's library gzipped and in base64, as a part of the widget's state. */
export function chartIn(model: AnyModel): PlotlySource {
  return async () => {
    const bytes = Uint8Array.from(atob(model.get("chart_code") as string), (one) => one.charCodeAt(0));
    const packed = new Blob([bytes]);
    const code = await new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).blob();
    const url = URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
    try {
      return (await import(url)) as Awaited<ReturnType<PlotlySource>>;
    } finally {
      URL.revokeObjectURL(url);
    }
  };
}

/**
 * anywidget holds a model's messages until its script has loaded, and drops them for ever if that took 2 s,
 * as on a busy page. Ours has loaded by now, so they can go straight to the handler of ipywidgets.
 */
export async function hearDespiteDelay(model: AnyModel): Promise<void> {
  const raw = (await model.widget_manager.get_model(model.get("own_id") as string)) as unknown as RawModel;
  const base = Object.getPrototypeOf(Object.getPrototypeOf(raw)) as RawModel | null;
  if (base?._handle_comm_msg) raw.comm?.on_msg?.(base._handle_comm_msg.bind(raw));
}
