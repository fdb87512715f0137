import { size } from "../format";
import type { Variable } from "../records";
import type { Store } from "../store";
import { waitingText } from "./Advice";
import { isPlainClick, Statement } from "./basics";

export function variableSize({ bytes, estimated }: Variable): string {
  return (estimated ? "≈ " : "") + size(bytes);
}

export function Variables({ store }: { store: Store }) {
  const variables = store.history.state?.variables ?? [];
  if (variables.length === 0) return <p class="mw-empty">No variable holds much memory yet.</p>;
  const largest = Math.max(1, ...variables.map(({ bytes }) => bytes));
  return (
    <table class="mw-table mw-variables">
      <thead>
        <tr>
          <th>Variable</th>
          <th title="The RAM that it keeps alive">Holds</th>
          <th title="What deleting it alone would give back">Frees</th>
        </tr>
      </thead>
      {variables.map((variable) => (
        <Rows key={variable.name} store={store} variable={variable} largest={largest} />
      ))}
    </table>
  );
}

function Rows({ store, variable, largest }: { store: Store; variable: Variable; largest: number }) {
  const { name, type, bytes, reclaimable, _view } = variable;
  const answer = store.explanations.get(name);
  const toggle = (): void => void store.toggleExplanation(name);
  const label = <code class="mw-name">{name}</code>;
  return (
    <tbody>
      <tr onClick={(event) => store.canAct && isPlainClick(event) && toggle()}>
        <td>
          <div class="mw-statement">
            {store.canAct ? (
              <button
                class="mw-link"
                title="Why is it in memory?"
                aria-expanded={answer !== undefined}
                onClick={toggle}
              >
                {label}
              </button>
            ) : (
              label
            )}
          </div>
          <div class="mw-detail mw-clip" title={`${type} ${_view.detail}`}>
            {_view.gpu_bytes > 0 && <span>{size(_view.gpu_bytes)} on GPU</span>}
            {_view.detail && <span>{_view.detail}</span>}
            <span>{type}</span>
          </div>
        </td>
        <td title={variable.estimated ? "Estimated" : undefined}>
          {variableSize(variable)}
          <i class="mw-share" style={{ width: `${(100 * bytes) / largest}%` }} />
        </td>
        <td class={reclaimable ? undefined : "mw-muted"}>{size(reclaimable)}</td>
      </tr>
      {answer !== undefined && (
        <tr class="mw-why">
          <td colSpan={3} aria-live="polite">
            {_view.origin && <Statement store={store} origin={_view.origin} />}
            {answer ? <pre>{answer.message}</pre> : <span class="mw-waiting">{waitingText(store)}</span>}
          </td>
        </tr>
      )}
    </tbody>
  );
}
