import { useEffect, useState } from "preact/hooks";

import { holds, size } from "../format";
import type { Variable } from "../records";
import type { Store, VariableFix } from "../store";
import { Account } from "./Account";
import { isPlainClick, Statement, Waiting } from "./basics";
import { ResultCard, withResults } from "./Results";

export function Variables({ store }: { store: Store }) {
  const { state } = store.history;
  const variables = state?.variables ?? [];
  const largest = Math.max(1, ...variables.map(({ bytes }) => bytes));
  const groups = withResults(
    store,
    "Variables",
    variables.map((variable) => (
      <Rows key={variable.name} store={store} variable={variable} largest={largest} />
    )),
    (result) => (
      <tbody key={result.key}>
        <tr class="mw-why">
          <td colSpan={3}>
            <ResultCard store={store} result={result} />
          </td>
        </tr>
      </tbody>
    ),
  );
  return (
    <>
      {state && <Account state={state} />}
      {groups.length === 0 ? (
        <p class="mw-empty">No variable holds much memory yet.</p>
      ) : (
        <table class="mw-table mw-variables">
          <thead>
            <tr>
              <th>Variable</th>
              <th title="The RAM that it keeps alive">Holds</th>
              <th title="What deleting it alone would give back">Frees</th>
            </tr>
          </thead>
          {groups}
        </table>
      )}
    </>
  );
}

function Rows({ store, variable, largest }: { store: Store; variable: Variable; largest: number }) {
  const { name, type, bytes, reclaimable, _view } = variable;
  const answer = store.explanations.get(name);
  const toggle = (): void => store.toggleExplanation(name);
  // A Dask collection is tiny in the kernel, and what it keeps is on the workers.
  const onWorkers = (variable.cluster_bytes ?? 0) > bytes ? variable.cluster_bytes : null;
  const label = <code class="mw-name">{name}</code>;
  return (
    <tbody
      class="mw-variable"
      data-item={`variable ${name}`}
      tabIndex={-1}
      onClick={(event) => store.canAct && isPlainClick(event) && toggle()}
    >
      <tr>
        <td>
          <div class="mw-statement">
            {store.canAct ? (
              <button
                class="mw-link"
                title="Why is it in memory?"
                aria-expanded={answer !== undefined}
                data-closes={answer !== undefined || undefined}
                onClick={toggle}
              >
                {label}
              </button>
            ) : (
              label
            )}
          </div>
        </td>
        {onWorkers ? (
          <td colSpan={2}>{size(onWorkers)} on workers</td>
        ) : (
          <>
            <td title={variable.estimated ? "Estimated" : undefined}>
              {holds(variable)}
              <i class="mw-share" style={{ width: `${(100 * bytes) / largest}%` }} />
            </td>
            <td class={reclaimable ? undefined : "mw-muted"}>{size(reclaimable)}</td>
          </>
        )}
      </tr>
      <tr>
        <td colSpan={3}>
          <div class="mw-variable-foot">
            <div class="mw-detail mw-clip" title={`${type} ${_view.detail}`}>
              {!!variable.cluster_bytes && !onWorkers && (
                <span>{size(variable.cluster_bytes)} on workers</span>
              )}
              {_view.gpu_bytes > 0 && <span>{size(_view.gpu_bytes)} on GPU</span>}
              {_view.detail && <span>{_view.detail}</span>}
              <span>{type}</span>
            </div>
            {store.canAct && <Fixes store={store} variable={variable} />}
          </div>
        </td>
      </tr>
      {answer !== undefined && (
        <tr class="mw-why">
          <td colSpan={3} aria-live="polite">
            {_view.origin && <Statement store={store} origin={_view.origin} />}
            {answer ? <pre>{answer.message}</pre> : <Waiting store={store} />}
          </td>
        </tr>
      )}
    </tbody>
  );
}

const WORDS: Record<VariableFix, { verb: string; warning: string }> = {
  float32: { verb: "Convert", warning: "Values are rounded to float32." },
  free: { verb: "Delete", warning: "This can't be undone." },
};

/** Neither fix can be undone, and the rows are close together, so each takes a second click. */
function Fixes({ store, variable }: { store: Store; variable: Variable }) {
  const { name, bytes, _view } = variable;
  const [chosen, setChosen] = useState<VariableFix | null>(null);
  useEffect(() => setChosen(null), [bytes, _view.token]); // the name may now mean other data

  if (store.awaits("free", name) || store.awaits("float32", name)) return <Waiting store={store} />;
  if (!chosen) {
    const fixes: VariableFix[] = variable._view.convertible ? ["float32", "free"] : ["free"];
    return (
      <div key="offer" class="mw-fixes">
        {fixes.map((fix) => (
          <button
            key={fix}
            class="mw-quiet"
            title={`%memwatch ${fix} ${name}`}
            onClick={() => setChosen(fix)}
          >
            {WORDS[fix].verb}
          </button>
        ))}
      </div>
    );
  }
  const findings = chosen === "float32" ? store.history.state?.findings : [];
  const caution = findings?.find((one) => one._view.caution && one.names.includes(name))?._view.caution;
  const confirm = ({ detail }: MouseEvent): void => {
    if (detail > 1) return; // the second half of a double click
    setChosen(null);
    void store.fixVariable(chosen, variable);
  };
  return (
    <div key="confirm" class="mw-fixes mw-confirm" role="alert">
      <span class="mw-note">{caution ?? WORDS[chosen].warning}</span>
      <button class="mw-button mw-primary" onClick={confirm}>
        {WORDS[chosen].verb} <code>{name}</code>
      </button>
      <button class="mw-button" data-closes onClick={() => setChosen(null)}>
        Cancel
      </button>
    </div>
  );
}
