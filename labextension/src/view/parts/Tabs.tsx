import { useEffect, useRef } from "preact/hooks";

import { isScript } from "../format";
import { runningCell } from "../history";
import { ownKeys } from "../keyboard";
import { useScrollByTab } from "../scrolling";
import type { Store, Tab } from "../store";
import { Advice } from "./Advice";
import { IconButton } from "./basics";
import { Cells } from "./Cells";
import { Kernels } from "./Kernels";
import { Plan } from "./Plan";
import { LooseResults } from "./Results";
import { Variables } from "./Variables";

const CONTENTS = { Advice, Plan, Cells, Variables, Kernels };
const IDLE_MS = 1500;

/** The scan after a cell is kept short. Its rest can wait until the kernel has nothing else to do. */
function useFinishedScan(store: Store): void {
  const { history } = store;
  const isDue = store.canAct && history.state?._view.scan_cut_short && !runningCell(history);
  const lastCell = history.lastEnded;
  useEffect(() => {
    const timer = isDue ? window.setTimeout(() => void store.finishScan(), IDLE_MS) : undefined;
    return () => window.clearTimeout(timer);
  }, [store, isDue, lastCell]);
}

export function Tabs({ store }: { store: Store }) {
  // A report has no kernel to make a plan.
  const tabs = (Object.keys(CONTENTS) as Tab[]).filter(
    (tab) => (tab !== "Plan" || store.host.send) && (tab !== "Kernels" || store.host.machine),
  );
  const chosen = tabs.indexOf(store.tab);
  const Content = CONTENTS[store.tab];
  const count = store.advice.length;
  const { review } = store.planning;
  const isAlarming = review !== null && (review.failure !== null || review.changed.length > 0);
  const openPanel = store.host.isPanel ? undefined : store.host.notebook?.()?.openPanel;
  const panel = useRef<HTMLDivElement>(null);
  useFinishedScan(store);
  useScrollByTab(panel, store.tab);

  const move = (event: KeyboardEvent, list: HTMLElement): void => {
    const target = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: -1 }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    const next = (target + tabs.length) % tabs.length;
    store.chooseTab(tabs[next] ?? store.tab);
    list.querySelectorAll("button")[next]?.focus();
  };

  return (
    <>
      <div class="mw-bar">
        <div role="tablist" {...ownKeys(store.host)} onKeyDown={(event) => move(event, event.currentTarget)}>
          {tabs.map((tab, index) => (
            <button
              key={tab}
              role="tab"
              aria-selected={index === chosen}
              tabIndex={index === chosen ? 0 : -1}
              onClick={() => store.chooseTab(tab)}
            >
              {tab === "Cells" && isScript() ? "Lines" : tab}
              {tab === "Advice" && count > 0 && <span class="mw-count"> {count}</span>}
              {tab === "Plan" && isAlarming && <i class="mw-alarm" role="img" aria-label="has a warning" />}
            </button>
          ))}
        </div>
        {store.canAct && openPanel && (
          <button
            class="mw-quiet mw-to-panel"
            title="The panel stays in sight as you scroll"
            onClick={openPanel}
          >
            Open the Memory panel
          </button>
        )}
        {store.canAct && (
          <IconButton
            icon="rescan"
            label="Scan the variables again"
            busy={store.awaits("rescan")}
            onClick={() => void store.ask("rescan")}
          />
        )}
      </div>
      <div class="mw-panel" ref={panel} role="tabpanel" aria-label={store.tab} tabIndex={-1}>
        <LooseResults store={store} />
        <Content store={store} />
      </div>
    </>
  );
}

/** Where there are no tabs, as with no notebook or after a crash, the other kernels matter all the more. */
export function KernelsAlone({ store }: { store: Store }) {
  const isOpen = store.tab === "Kernels";
  return (
    <>
      <button
        class="mw-link"
        aria-expanded={isOpen}
        onClick={() => store.chooseTab(isOpen ? "Advice" : "Kernels")}
      >
        {isOpen ? "Hide the kernels" : "Show all kernels"}
      </button>
      {isOpen && <Kernels store={store} />}
    </>
  );
}
