import { useMemo } from "preact/hooks";

import { Chart } from "../chart/Chart";
import { clock, place } from "../format";
import { lastMoments } from "../history";
import type { Crash } from "../records";
import type { Store } from "../store";
import type { Palette } from "../theme";
import { CellLink, Icon, IconButton, reveal } from "./basics";
import { variableSize } from "./Variables";

export function CrashCard({ store, crash, palette }: { store: Store; crash: Crash; palette: Palette }) {
  const { cell, epoch, snapshot } = crash;
  const history = useMemo(() => lastMoments(crash), [crash]);
  return (
    <section class="mw-crash" role="alert">
      <header>
        <Icon name="warning" />
        <strong>{crash.out_of_memory ? "Out of memory" : "The kernel died"}</strong>
        <IconButton icon="close" label="Close the crash record" onClick={() => store.closeCrash(crash)} />
      </header>
      <p>{crash.verdict}</p>
      <p class="mw-muted">
        {cell ? (
          <CellLink store={store} cell={cell}>
            {place(cell, cell._view.line)}
          </CellLink>
        ) : (
          "No cell was running"
        )}
        {epoch && `, in ${epoch.kind === "fit" ? `epoch ${epoch.epoch + 1} of fit` : epoch.kind}`}, at{" "}
        {clock(crash.died_at)}
      </p>
      {cell && <pre class="mw-culprit">{cell._view.line_source ?? cell._view.title}</pre>}
      <Chart history={history} palette={palette} height={80} reveal={(cellId) => reveal(store, cellId)} />
      {snapshot.variables.length > 0 && (
        <>
          <h4>Largest variables</h4>
          <dl>
            {snapshot.variables.slice(0, 5).map((variable) => (
              <div key={variable.name}>
                <dt class="mw-clip">
                  <code class="mw-name">{variable.name}</code>{" "}
                  <span class="mw-muted">{variable._view.detail}</span>
                </dt>
                <dd>{variableSize(variable)}</dd>
              </div>
            ))}
          </dl>
        </>
      )}
      {snapshot.findings.length > 0 && (
        <>
          <h4>Advice that was open</h4>
          <ul>
            {snapshot.findings.slice(0, 5).map(({ id, message }) => (
              <li key={id}>{message}</li>
            ))}
          </ul>
        </>
      )}
    </section>
  );
}
