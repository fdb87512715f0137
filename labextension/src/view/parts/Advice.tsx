import { useState } from "preact/hooks";

import { change } from "../format";
import { hasPeakDetail, isAboutPeak, latestRuns, peakBehind } from "../history";
import type { Finding, Offer } from "../records";
import { GRACE_MS, type Click, type Store } from "../store";
import { highest } from "../thin";
import {
  Code,
  Icon,
  IconButton,
  inserter,
  isPlainClick,
  Remedies,
  reveal,
  Sentence,
  Statement,
  Waiting,
} from "./basics";
import { goToPeak, PeakCard, PeakDetail } from "./Peak";
import { ResultCard, withResults } from "./Results";
import { PartsBar } from "./StepParts";

const SHOWN_AT_FIRST = 3;

export function Advice({ store }: { store: Store }) {
  const [showsAll, setShowsAll] = useState(false);
  const findings = store.advice;
  const shown = findings.filter(
    ({ id, _view }, index) => showsAll || index < SHOWN_AT_FIRST || _view.urgent || store.clicks.has(id),
  );
  const cards = withResults(
    store,
    "Advice",
    shown.map((finding, index) => (
      <FindingCard key={finding.id} store={store} finding={finding} leads={index === 0} />
    )),
    (result) => (
      <li key={`result ${result.key}`}>
        <ResultCard store={store} result={result} />
      </li>
    ),
  );
  return (
    <>
      <ul class="mw-cards">{cards}</ul>
      {shown.length < findings.length && (
        <button class="mw-link mw-rest" onClick={() => setShowsAll(true)}>
          Show {findings.length - shown.length} more
        </button>
      )}
      {findings.length === 0 && <NoAdvice store={store} />}
      <Dismissed store={store} />
    </>
  );
}

/** Advice may have been dismissed, and a spike leaves nothing behind, so this never says that all is well. */
function NoAdvice({ store }: { store: Store }) {
  const { cells, state } = store.history;
  if (cells.length === 0)
    return <p class="mw-empty">Nothing yet. Advice appears once a cell makes large data.</p>;
  const notable = latestRuns(cells).filter(hasPeakDetail);
  const [top] = highest(notable, 1, (cell) => cell.ram.peak);
  return (
    <>
      <p class="mw-empty">
        No advice is open. {state?._view.scan_cut_short && "The last scan didn't reach everything."}
      </p>
      {top && <PeakCard store={store} cell={top} />}
    </>
  );
}

function Dismissed({ store }: { store: Store }) {
  const count = store.history.state?._view.dismissed;
  if (!count) return null;
  return (
    <p class="mw-note mw-dismissed">
      {count} dismissed{" "}
      {store.canAct && (
        <button class="mw-link" onClick={() => void store.ask("dismiss")}>
          Restore
        </button>
      )}
    </p>
  );
}

/** Findings come best first. Only the one that `leads` gets a filled button and its line of code. */
function FindingCard({ store, finding, leads }: { store: Store; finding: Finding; leads: boolean }) {
  const { origin } = finding;
  const { urgent } = finding._view;
  // Where there is a tab for it, a button stands in for the command.
  const offers = (command: string): boolean =>
    finding.remedies.some(({ _view }) => _view.action?.name === command);
  const leadsToPlan = store.canAct && (finding.kind === "fit-copy" || offers("plan"));
  const leadsToKernels = store.host.machine !== undefined && offers("kernels");
  const remedies = finding.remedies.filter(
    ({ _view: { action } }) =>
      !(leadsToPlan && action?.name === "plan") && !(leadsToKernels && action?.name === "kernels"),
  );
  const [open, setOpen] = useState(urgent);
  const click = store.clicks.get(finding.id);
  const peaked = peakBehind(store.history, finding);
  const [explained, setExplained] = useState(false);
  const goToOrigin = (): void => {
    setExplained(true);
    if (peaked) goToPeak(store, peaked);
    else reveal(store, origin?.cell_id, origin ?? undefined);
  };
  const peak = explained ? peaked?.peak_at : null;
  return (
    <li
      class={["mw-card mw-finding", leads && "mw-lead", urgent && "mw-urgent"].filter(Boolean).join(" ")}
      data-item={finding.id}
      data-kind={finding.kind}
      tabIndex={-1}
      onClick={(event) => isPlainClick(event) && goToOrigin()}
    >
      <div class="mw-card-text">
        <Message finding={finding} />
        {finding._view.parts && <PartsBar parts={finding._view.parts} />}
        {peak && <PeakDetail store={store} peak={peak} />}
        {(leads || open || explained) && !peaked && origin && !finding.message.includes(origin.source) && (
          <Statement store={store} origin={origin} />
        )}
      </div>
      {click ? (
        <Pending store={store} click={click} />
      ) : (
        <div class="mw-fixes">
          {finding.fixes.map((fix) => (
            <FixButton key={fix.command} store={store} finding={finding} fix={fix} />
          ))}
          {leadsToPlan && (
            <button
              class={finding.fixes.length > 0 ? "mw-button" : "mw-button mw-primary"}
              onClick={() => store.chooseTab("Plan")}
            >
              See the plan
            </button>
          )}
          {leadsToKernels && (
            <button class="mw-button mw-primary" onClick={() => store.chooseTab("Kernels")}>
              See the kernels
            </button>
          )}
          {remedies.length > 0 && (
            <button
              class="mw-button mw-more"
              data-closes={(open && !urgent) || undefined}
              aria-expanded={open}
              onClick={() => setOpen(!open)}
            >
              {finding.fixes.length > 0 ? "More" : "What to do"}
              <Icon name="more" />
            </button>
          )}
          {peaked && !peak && (
            <button class="mw-quiet" onClick={goToOrigin}>
              Show the line
            </button>
          )}
        </div>
      )}
      {/* Code for a peak replaces a line, so a new cell below would come too late. */}
      {open && remedies.length > 0 && (
        <Remedies
          remedies={remedies}
          insert={isAboutPeak(finding) ? undefined : inserter(store, origin?.cell_id ?? null)}
        />
      )}
      {store.canAct && !click && (
        <IconButton icon="close" label="Dismiss" onClick={() => void store.ask("dismiss", finding.id)} />
      )}
    </li>
  );
}

/** Sets the source line and the first mention of each name as code. */
function Message({ finding: { message, names, origin, _view } }: { finding: Finding }) {
  const source = origin?.source;
  const unmarked = new Set(names);
  const phrases = [source ?? "", ...names]
    .filter(Boolean)
    .map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const parts =
    phrases.length > 0
      ? message.split(new RegExp(`(?<!\\w)(${phrases.join("|")})(?![\\w[]|\\.\\w)`))
      : [message];
  return (
    <p>
      {parts.map((part) =>
        unmarked.delete(part) ? (
          <code class="mw-name">{part}</code>
        ) : part === source ? (
          <code class={_view.cause ? "mw-source" : undefined}>{part}</code>
        ) : (
          <Sentence text={part} />
        ),
      )}
    </p>
  );
}

function FixButton({ store, finding, fix }: { store: Store; finding: Finding; fix: Offer }) {
  const promise = (
    <>
      {fix.label}
      {fix.bytes ? <b> {change(-fix.bytes)}</b> : null}
    </>
  );
  if (!store.canAct || !fix._view.token) {
    return (
      <div class="mw-command">
        {promise}
        <Code code={fix.command} />
      </div>
    );
  }
  const best = fix === finding.fixes[0];
  return (
    <button
      class={best ? "mw-button mw-primary" : "mw-button"}
      title={fix.command}
      onClick={() => store.click(finding, fix)}
    >
      {promise}
    </button>
  );
}

function Pending({ store, click: { finding, fix, timer } }: { store: Store; click: Click }) {
  return (
    <div class="mw-fixes mw-pending" role="status">
      {timer === null ? (
        <Waiting store={store} />
      ) : (
        <>
          <span class="mw-countdown" style={{ animationDuration: `${GRACE_MS}ms` }}>
            {fix.label}…
          </span>
          {/* The second half of a double click on the fix lands here. */}
          <button
            class="mw-button"
            data-closes
            onClick={({ detail }) => detail < 2 && store.cancel(finding.id)}
          >
            Cancel
          </button>
        </>
      )}
    </div>
  );
}
