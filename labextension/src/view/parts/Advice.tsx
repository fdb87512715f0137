import { change } from "../format";
import { runningCell } from "../history";
import type { Finding, Fix } from "../records";
import { GRACE_MS, type Click, type Result, type Store } from "../store";
import { Code, Icon, IconButton, inserter, isPlainClick, reveal, Statement } from "./basics";

export function waitingText(store: Store): string {
  return runningCell(store.history) ? "Queued behind the running cell" : "Working…";
}

export function Advice({ store }: { store: Store }) {
  const { findings } = store;
  if (findings.length === 0) {
    const text =
      store.history.cells.length > 0
        ? "No waste found in what is in memory now."
        : "Nothing yet. Advice appears once a cell makes large data.";
    return <p class="mw-empty">{text}</p>;
  }
  return (
    <ul class="mw-cards">
      {findings.map((finding) => (
        <FindingCard key={finding.id} store={store} finding={finding} />
      ))}
    </ul>
  );
}

function FindingCard({ store, finding }: { store: Store; finding: Finding }) {
  const { origin, remedies, urgent } = finding._view;
  const click = store.clicks.get(finding.id);
  return (
    <li
      class={urgent ? "mw-card mw-finding mw-urgent" : "mw-card mw-finding"}
      data-item={finding.id}
      data-kind={finding.kind}
      tabIndex={-1}
      onClick={(event) => isPlainClick(event) && reveal(store, origin?.cell_id)}
    >
      <div class="mw-card-text">
        <p>{finding.message}</p>
        {origin && !finding.message.includes(origin.source) && <Statement store={store} origin={origin} />}
      </div>
      {click ? <Pending store={store} click={click} /> : <Fixes store={store} finding={finding} />}
      {remedies.length > 0 && (
        <details class="mw-remedies" open={urgent}>
          <summary>What to do</summary>
          <ol>
            {remedies.map(({ text, code }) => (
              <li key={text}>
                <p>{text}</p>
                {code && <Code code={code} insert={inserter(store)} />}
              </li>
            ))}
          </ol>
        </details>
      )}
      {store.canAct && !click && (
        <IconButton icon="close" label="Dismiss" onClick={() => void store.ask("dismiss", finding.id)} />
      )}
    </li>
  );
}

function promise({ label, bytes }: Fix) {
  return (
    <>
      {label}
      {bytes ? <b> {change(-bytes)}</b> : null}
    </>
  );
}

function Fixes({ store, finding }: { store: Store; finding: Finding }) {
  if (finding.fixes.length === 0) return null;
  return (
    <div class="mw-fixes">
      {finding.fixes.map((fix, rank) =>
        store.canAct && fix._view.token ? (
          <button
            key={fix.command}
            class={rank === 0 ? "mw-button mw-primary" : "mw-button"}
            title={fix.command}
            onClick={() => store.click(finding, fix)}
          >
            {promise(fix)}
          </button>
        ) : (
          <div key={fix.command} class="mw-command">
            <span>{promise(fix)}</span>
            <Code code={fix.command} />
          </div>
        ),
      )}
    </div>
  );
}

function Pending({ store, click: { finding, fix, timer } }: { store: Store; click: Click }) {
  return (
    <div class="mw-fixes mw-pending" role="status">
      {timer === null ? (
        <span class="mw-waiting">{waitingText(store)}</span>
      ) : (
        <>
          <span class="mw-countdown" style={{ animationDuration: `${GRACE_MS}ms` }}>
            {fix.label}…
          </span>
          {/* The second half of a double click on the fix lands here. */}
          <button class="mw-button" onClick={({ detail }) => detail < 2 && store.cancel(finding.id)}>
            Cancel
          </button>
        </>
      )}
    </div>
  );
}

export function Results({ store }: { store: Store }) {
  return (
    <ul class="mw-cards mw-results" aria-live="polite">
      {store.results.map((result) => (
        <ResultCard key={result.key} store={store} result={result} />
      ))}
    </ul>
  );
}

function ResultCard({ store, result }: { store: Store; result: Result }) {
  const { ok, message, code } = result.outcome;
  return (
    <li class={`mw-card mw-result ${ok ? "mw-done" : "mw-refused"}`} data-item={result.key} tabIndex={-1}>
      <Icon name={ok ? "done" : "warning"} />
      <div class="mw-card-text">
        <p>{message}</p>
        {code && <Code code={code} insert={inserter(store)} />}
      </div>
      <IconButton icon="close" label="Close" onClick={() => store.closeResult(result)} />
    </li>
  );
}
