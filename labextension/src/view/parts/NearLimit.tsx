import { useEffect, useRef } from "preact/hooks";

import { size } from "../format";
import type { Cell, Finding } from "../records";
import { ownKeys } from "../keyboard";
import type { NearLimit, Store } from "../store";
import { Icon, IconButton, once, Statement } from "./basics";

const CHOICES: readonly { mode: NearLimit; label: string; title: string }[] = [
  { mode: "off", label: "Off", title: "Do nothing, though the kernel may be killed" },
  { mode: "stop", label: "Stop the cell", title: "The guard: fail the cell, and keep the variables" },
  { mode: "disk", label: "Use the disk", title: "Overflow: put what doesn't fit in RAM in private files" },
];

/** The one control for the guard and overflow. */
export function NearLimitControl({ store }: { store: Store }) {
  const queued = CHOICES.findLast(({ mode }) => store.awaits("near_limit", mode))?.mode;
  const { guard = null, overflow_from = null } = store.history.state?._view ?? {};
  const where =
    guard === null ? overflow_from !== null && `past ${size(overflow_from)}` : `at ${size(guard)}`;
  return (
    <div class="mw-near-limit" role="radiogroup" aria-label="Near the limit" aria-busy={Boolean(queued)}>
      <span class="mw-muted">Near the limit{queued ? " (queued)" : where && `, ${where}`}</span>
      {/* A form keeps these radios apart from another view's. */}
      <form onSubmit={(event) => event.preventDefault()} class="mw-choices" {...ownKeys(store.host)}>
        {CHOICES.map(({ mode, label, title }) => (
          <label key={mode} title={title}>
            <input
              type="radio"
              name="near-limit"
              checked={mode === (queued ?? store.nearLimit)}
              onChange={() => void store.chooseNearLimit(mode)}
            />
            {label}
          </label>
        ))}
      </form>
    </div>
  );
}

export function offersOverflow({ remedies }: Finding): boolean {
  return remedies.some(
    ({ _view: { action } }) => action?.name === "overflow" && action.arguments.length === 0,
  );
}

function hasOverflowedSinceFailing(cells: readonly Cell[]): boolean {
  const failed = cells.findLastIndex(({ status }) => status === "error" || status === "interrupted");
  return failed >= 0 && cells.slice(failed + 1).some(({ overflow }) => overflow?.peak);
}

/** A cell that was stopped, or ran out of RAM. It stands above the chart, where the advice may be out of sight. */
export function StopCard({ store }: { store: Store }) {
  const finding = store.findings.find(
    (one) => one.kind === "guard" || (one.kind === "oom" && offersOverflow(one)),
  );
  const card = useRef<HTMLElement>(null);
  useEffect(() => {
    if (store.host.isPanel) card.current?.scrollIntoView({ block: "nearest" });
  }, [store, finding?.id]);
  if (!finding || !store.canAct || store.nearLimit === "disk") return null;
  if (hasOverflowedSinceFailing(store.history.cells)) return null;

  const { origin } = finding;
  const notebook = store.host.notebook?.();
  const cellId = notebook && finding._view.failed_in;
  const finish = async (): Promise<void> => {
    if ((await store.chooseNearLimit("disk")) && cellId) notebook.run(cellId);
  };
  return (
    <section class="mw-stop" role="alert" ref={card}>
      <header>
        <Icon name="warning" />
        <strong>{finding._view.by_guard ? "The guard stopped a cell" : "A cell ran out of RAM"}</strong>
        <IconButton icon="close" label="Dismiss" onClick={() => void store.ask("dismiss", finding.id)} />
      </header>
      {origin && <Statement store={store} origin={origin} />}
      {offersOverflow(finding) ? (
        <>
          <p>Your variables are intact. With overflow, what doesn't fit in RAM goes to disk.</p>
          <button class="mw-button mw-primary" onClick={once(() => void finish())}>
            {cellId ? "Run it with overflow" : "Turn overflow on"}
          </button>
        </>
      ) : (
        <p>Your variables are intact. The advice below shows what to free.</p>
      )}
    </section>
  );
}
