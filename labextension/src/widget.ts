/** Hosts the view in anywidget. */
import type { AnyModel, AnyWidget } from "@anywidget/types";

import { chartIn, hearDespiteDelay } from "./anywidget";
import { findNotebook, onKernelGone } from "./view/bridge";
import { providePlotly } from "./view/chart/plotly";
import { mount } from "./view/mount";
import type { Outcome, Request, Update } from "./view/records";
import { failure, Store, type Notice } from "./view/store";
import { isJupyter } from "./view/theme";

/** A push holds all since the one numbered `after`. With `more`, another is due in a moment. */
interface Push {
  readonly type: "update";
  readonly update: Update;
  readonly number: number;
  readonly after: number;
  readonly more: boolean;
}

type Message = Push | { type: "outcome"; id: string; outcome: Outcome };

/** The longest pause between the kernel's pushes. */
const PATIENCE_MS = 1000;

const DISCONNECTED: Notice = {
  title: "This kernel is gone",
  text: "Run this cell again to watch the new one. If the old one died, it will show you where.",
};

// A long table scrolls, so that the cells below stay put. A page with no kernel shows only the saved picture.
const STYLE = `
.mw-host:not(.mw-widget) { display: none; }
.mw-widget { padding: 6px 8px 2px 0; }
body:not([data-jp-theme-light]) .mw-widget .mw-view { color: var(--mw-text); }
.mw-widget .mw-panel { max-height: 340px; overflow-y: auto; }
:is(.jp-OutputArea, .output_wrapper, .output_container, .cell_container, #output-body):has(.mw-widget) .mw-static { display: none; }
`;

export default function widget(): AnyWidget {
  const awaited = new Map<string, (outcome: Outcome) => void>();
  const containers = new Set<HTMLElement>();
  let kernel: AnyModel | undefined;
  /** Nothing is missing up to this push. */
  let seen = { number: 0, cursor: "" };
  let hasAsked = true; // the hello
  let isMoreDue = false;
  let timer = 0;

  const ask = (): void => {
    hasAsked = true;
    kernel?.send({ type: "ask", ...seen, awaited: [...awaited.keys()] });
  };

  // Colab can lose what an idle kernel sends. Jupyter loses nothing, so there a silence means a busy kernel.
  const askIfSilent = (): void => {
    window.clearTimeout(timer);
    if ((isMoreDue || awaited.size > 0) && !isJupyter()) timer = window.setTimeout(ask, PATIENCE_MS);
  };

  const store = new Store({
    send: (request: Request) =>
      new Promise((resolve) => {
        // Every open tab hears every outcome, so a counter would not do.
        const id = Math.random().toString(36).slice(2);
        awaited.set(id, resolve);
        kernel?.send({ type: "request", id, request });
        askIfSilent();
      }),
    notebook: () => [...containers].map(findNotebook).find(Boolean),
  });

  const receive = (message: Message): void => {
    if (message.type === "update") {
      const { update, number, after, more } = message;
      if (update.reset || after <= seen.number) {
        seen = { number, cursor: update.cursor };
        hasAsked = false;
      } else if (!hasAsked) {
        ask();
      }
      isMoreDue = more;
      store.setNotice(null);
      store.receive(update);
    } else {
      awaited.get(message.id)?.(message.outcome);
      awaited.delete(message.id);
    }
    askIfSilent();
  };

  const disconnect = (): void => {
    for (const resolve of awaited.values()) resolve(failure("The kernel went away before it answered."));
    awaited.clear();
    window.clearTimeout(timer);
    store.setNotice(DISCONNECTED);
    store.disconnect();
  };

  return {
    initialize({ model }) {
      kernel = model;
      model.on("msg:custom", receive);
      model.on("comm_live_update", disconnect);
      providePlotly(chartIn(model));
      model.send({ type: "hello" });
      hearDespiteDelay(model).catch(() => undefined); // a host with another widget manager
    },

    render({ el }) {
      const style = Object.assign(document.createElement("style"), { textContent: STYLE });
      const container = Object.assign(document.createElement("div"), { className: "mw-host" });
      el.append(style, container);
      containers.add(container);
      onKernelGone(container, disconnect);
      const show = (): void =>
        void container.classList.toggle("mw-widget", store.history.status !== "absent");
      const endings = [store.subscribe(show), mount(container, store)];
      show();
      return () => {
        containers.delete(container);
        for (const end of endings) end();
      };
    },
  };
}
