import { render } from "preact";

import { closeOnEscape, keepFocus } from "./keyboard";
import type { Store } from "./store";
import cards from "./style/cards.css";
import chart from "./style/chart.css";
import controls from "./style/controls.css";
import layout from "./style/layout.css";
import peaks from "./style/peaks.css";
import plan from "./style/plan.css";
import tables from "./style/tables.css";
import { onThemeChange, paletteFor, type Palette } from "./theme";
import { View } from "./View";

export const STYLE = [layout, controls, chart, cards, tables, peaks, plan].join("\n");

export function paletteVariables(palette: Palette): Record<string, string> {
  return Object.fromEntries(Object.entries(palette).map(([name, color]) => [`--mw-${name}`, color]));
}

/** Show `store` in `container` until the returned function is called. */
export function mount(container: HTMLElement, store: Store, chartHeight = 150): () => void {
  let isMounted = true;
  let isDrawing = false;
  const draw = (): void => {
    if (!isMounted) return;
    // Preact can run an effect in the middle of a render, and the effect may change the store.
    if (isDrawing) {
      queueMicrotask(draw);
      return;
    }
    isDrawing = true;
    try {
      drawNow();
    } finally {
      isDrawing = false;
    }
  };
  const drawNow = (): void => {
    const palette = paletteFor(container);
    render(
      <div class="mw-view" style={paletteVariables(palette)} onKeyDown={closeOnEscape}>
        <style>{STYLE}</style>
        <View store={store} palette={palette} chartHeight={chartHeight} />
      </div>,
      container,
    );
  };
  // A widget is drawn before it is in the page, where it finds its theme and its notebook.
  const arrival = new IntersectionObserver(draw);
  arrival.observe(container);
  const subscriptions = [store.subscribe(draw), onThemeChange(draw), keepFocus(container)];
  draw();
  return () => {
    isMounted = false;
    arrival.disconnect();
    for (const unsubscribe of subscriptions) unsubscribe();
    render(null, container);
  };
}
