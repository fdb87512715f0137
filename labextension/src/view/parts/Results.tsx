import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

import { bringIntoSight } from "../scrolling";
import type { Result, Store, Tab } from "../store";
import { Code, Icon, IconButton, inserter, Sentence } from "./basics";

const SETTLES_MS = 1500;

/** A tab's items, with the result of each click where the clicked item was. */
export function withResults(
  store: Store,
  tab: Tab,
  items: JSX.Element[],
  show: (result: Result) => JSX.Element,
): JSX.Element[] {
  const placed = store.results.filter(({ spot }) => spot?.tab === tab);
  const at = (index: number): JSX.Element[] =>
    placed.filter(({ spot }) => Math.min(spot?.index ?? 0, items.length) === index).map(show);
  return [...items.flatMap((item, index) => [...at(index), item]), ...at(items.length)];
}

/** Refusals that belong to no item, such as the guard's. */
export function LooseResults({ store }: { store: Store }) {
  return (
    <div aria-live="polite">
      {store.results.map(
        (result) => !result.spot && <ResultCard key={result.key} store={store} result={result} />,
      )}
    </div>
  );
}

export function ResultCard({ store, result }: { store: Store; result: Result }) {
  const { ok, message, code, after_cell, plan } = result.outcome;
  const [summary, ...notes] = message.split("\n");
  const [open, setOpen] = useState(!ok || notes.length <= 2);
  const card = useRef<HTMLDivElement>(null);
  // The card that was clicked may go only with the next update, and so move this one.
  const { findings, variables } = store.history.state ?? {};
  const shownAt = useRef(-Infinity);
  useEffect(() => {
    if (store.takeUnseen(result)) shownAt.current = performance.now();
    if (card.current && performance.now() - shownAt.current < SETTLES_MS) bringIntoSight(card.current);
  }, [store, result, findings, variables]);
  const hasEdit = (plan?.edits.length ?? 0) > 0;
  return (
    <div
      class={`mw-card mw-result ${ok ? "mw-done" : "mw-refused"}`}
      role="status"
      ref={card}
      data-item={result.key}
      tabIndex={-1}
    >
      <Icon name={ok ? "done" : "warning"} />
      <div class="mw-card-text">
        <p>
          <Sentence text={summary ?? ""} />
        </p>
        {notes.slice(0, open ? undefined : 1).map((line) => (
          <p key={line} class="mw-note">
            {line.startsWith(" ") ? <code>{line}</code> : line}{" "}
            {!open && (
              <button class="mw-link" onClick={() => setOpen(true)}>
                More
              </button>
            )}
          </p>
        ))}
        {hasEdit && (
          <p>
            <button class="mw-link" onClick={() => store.chooseTab("Plan")}>
              Make it permanent, with the plan
            </button>
          </p>
        )}
        {code && !hasEdit && <Code code={code} insert={inserter(store, after_cell)} />}
      </div>
      <IconButton icon="close" label="Close" closes onClick={() => store.closeResult(result)} />
    </div>
  );
}
