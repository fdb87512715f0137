import { size } from "../format";
import type { Store } from "../store";
import { Advice, Results } from "./Advice";
import { IconButton } from "./basics";
import { Cells } from "./Cells";
import { Variables } from "./Variables";

const TABS = [
  { name: "Advice", Content: Advice },
  { name: "Cells", Content: Cells },
  { name: "Variables", Content: Variables },
] as const;

export function Tabs({ store }: { store: Store }) {
  const chosen = store.tab;
  const { name, Content } = TABS[chosen] ?? TABS[0];
  const count = store.findings.length;

  const move = (event: KeyboardEvent, list: HTMLElement): void => {
    const target = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: -1 }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    const next = (target + TABS.length) % TABS.length;
    store.chooseTab(next);
    list.querySelectorAll("button")[next]?.focus();
  };

  return (
    <>
      <div class="mw-bar">
        {/* JupyterLab would take the arrow keys to fold headings. */}
        <div
          role="tablist"
          data-lm-suppress-shortcuts
          onKeyDown={(event) => move(event, event.currentTarget)}
        >
          {TABS.map((tab, index) => (
            <button
              key={tab.name}
              role="tab"
              aria-selected={index === chosen}
              tabIndex={index === chosen ? 0 : -1}
              onClick={() => store.chooseTab(index)}
            >
              {tab.name}
              {tab.Content === Advice && count > 0 && <span class="mw-count"> {count}</span>}
            </button>
          ))}
        </div>
        {store.canAct && (
          <IconButton
            icon="rescan"
            label="Scan the variables again"
            busy={store.awaits("rescan")}
            onClick={() => void store.ask("rescan")}
          />
        )}
      </div>
      <div class="mw-panel" role="tabpanel" aria-label={name} tabIndex={-1}>
        <Results store={store} />
        <Content store={store} />
      </div>
    </>
  );
}

export function GuardSwitch({ store }: { store: Store }) {
  const { guard } = store;
  const waiting = store.awaits("guard", "on") || store.awaits("guard", "off");
  return (
    <button
      class="mw-switch"
      role="switch"
      aria-checked={guard !== null}
      aria-busy={waiting}
      title="Interrupt a cell before it takes the kernel past the limit"
      onClick={() => void store.toggleGuard()}
    >
      <i />
      Guard{waiting ? " (queued)" : guard !== null && ` at ${size(guard)}`}
    </button>
  );
}
