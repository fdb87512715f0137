import { useMemo } from "preact/hooks";

import { Chart } from "../chart/Chart";
import { clock, duration, holds, isScript, place } from "../format";
import { lastMoments } from "../history";
import type { Cell, Crash, Finding } from "../records";
import type { Store } from "../store";
import type { Palette } from "../theme";
import { CellLink, Icon, IconButton, once, Remedies, Statement } from "./basics";
import { offersOverflow } from "./NearLimit";
import { goToPeak, isNotable, Locals, PeakLine } from "./Peak";

const FIRST_SHOWN = 5;
/** The id of the finding that says what to do next. */
const NEXT_STEPS = "crash";

export function CrashCard({ store, crash, palette }: { store: Store; crash: Crash; palette: Palette }) {
  const { cell, epoch, snapshot } = crash;
  const history = useMemo(() => lastMoments(crash), [crash]);
  return (
    <section class="mw-crash" role="alert">
      <header>
        <Icon name="warning" />
        <strong>
          {crash.out_of_memory ? "Out of memory" : `The ${isScript() ? "script" : "kernel"} died`}
        </strong>
        <IconButton icon="close" label="Close the crash record" onClick={() => store.closeCrash(crash)} />
      </header>
      <p>{crash.verdict}</p>
      <p class="mw-muted">
        {cell ? (
          <CellLink store={store} cell={cell} at={{ line: cell._view.line ?? 1, source: statementOf(cell) }}>
            {place(cell, cell._view.line)}
          </CellLink>
        ) : (
          "No cell was running"
        )}
        {epoch && `, in ${epoch.kind === "fit" ? `epoch ${epoch.epoch + 1} of fit` : epoch.kind}`}, at{" "}
        {clock(crash.died_at)}
      </p>
      {cell && <pre class="mw-culprit">{statementOf(cell)}</pre>}
      <RunWithOverflow store={store} crash={crash} />
      {cell && <Inside store={store} cell={cell} diedAt={crash.died_at} />}
      <Chart
        host={store.host}
        history={history}
        palette={palette}
        height={80}
        choose={(chosen) => goToPeak(store, chosen)}
      />
      {snapshot.variables.length > 0 && (
        <>
          <h4>
            Largest variables
            {cell && ` when that ${(cell._view.variables ?? cell._view.file) ? "line" : "cell"} began`}
          </h4>
          <dl class="mw-globals">
            {snapshot.variables.filter(isNotable).map((variable) => (
              <div key={variable.name}>
                <dt class="mw-clip">
                  <code>
                    <b>{variable.name}</b>
                  </code>{" "}
                  <span class="mw-muted">{variable._view.detail}</span>
                </dt>
                <dd>{holds(variable)}</dd>
                {variable._view.origin && (
                  <dd class="mw-made">
                    <Statement store={store} origin={variable._view.origin} />
                  </dd>
                )}
              </div>
            ))}
          </dl>
        </>
      )}
      {snapshot.findings.length > 0 && <NextRun findings={snapshot.findings} />}
    </section>
  );
}

function RunWithOverflow({ store, crash }: { store: Store; crash: Crash }) {
  const notebook = store.host.notebook?.();
  if (!notebook || !store.canAct || !crash.snapshot.findings.some(offersOverflow)) return null;
  const run = async (): Promise<void> => {
    if (!(await store.chooseNearLimit("disk"))) return;
    store.closeCrash(crash);
    notebook.run();
  };
  return (
    <button
      class="mw-button mw-primary"
      title="What doesn't fit in RAM goes to disk"
      onClick={once(() => void run())}
    >
      Run all cells with overflow
    </button>
  );
}

function statementOf({ _view }: Cell): string {
  return _view.line_source ?? _view.title;
}

/** The deepest line of the statement that was running, and the variables that it could see. */
function Inside({ store, cell, diedAt }: { store: Store; cell: Cell; diedAt: number }) {
  const peak = cell.peak_at;
  if (peak?._view.top_level_line !== cell._view.line) return null; // an earlier statement's peak had passed
  const { looked_at } = peak._view;
  const age = looked_at === null ? "" : `, ${duration(Math.max(0, diedAt - looked_at))} before the end`;
  return (
    <div class="mw-peak mw-stack">
      {peak.source !== statementOf(cell) && (
        <>
          <h4>Inside that, memory was rising at</h4>
          <PeakLine store={store} peak={peak} />
        </>
      )}
      {peak.locals.length > 0 && (
        <>
          <h4>Variables of the running code{age}</h4>
          <Locals peak={peak} store={store} />
        </>
      )}
    </div>
  );
}

function NextRun({ findings }: { findings: readonly Finding[] }) {
  const shown = findings.filter(({ id }, index) => index < FIRST_SHOWN || id === NEXT_STEPS);
  return (
    <>
      <h4>For the next run</h4>
      <ul>
        {shown.map(({ id, message, fixes, remedies }, index) => {
          const commands = fixes.map(({ label, command }) => ({ text: `${label}:`, code: command }));
          const ways = [
            ...commands,
            ...remedies.filter(({ code }) => code !== null || index === 0 || id === NEXT_STEPS),
          ];
          return (
            <li key={id}>
              <p>{message}</p>
              {ways.length > 0 && <Remedies remedies={ways} />}
            </li>
          );
        })}
      </ul>
    </>
  );
}
