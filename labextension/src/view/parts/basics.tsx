import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";

import { place } from "../format";
import { HIDDEN, runningCell } from "../history";
import type { Line } from "../host";
import type { Origin, Remedy } from "../records";
import type { Notice, Store } from "../store";

const ICONS = {
  close: "M4 4l8 8M12 4l-8 8",
  done: "M3 8.5l3.2 3.2L13 4.8",
  warning: "M8 2.2L14.3 13.3H1.7zM8 6.6v3M8 11.4v.1",
  more: "M4 6l4 4 4-4",
  rescan: "M13 8a5 5 0 1 1-1.6-3.7M12.2 1.8v3h-3",
};

export function Icon({ name }: { name: keyof typeof ICONS }) {
  return (
    <svg class="mw-icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={ICONS[name]} />
    </svg>
  );
}

export function IconButton(props: {
  icon: keyof typeof ICONS;
  label: string;
  onClick: () => void;
  busy?: boolean;
  /** Escape presses it too. */
  closes?: boolean;
}) {
  return (
    <button
      class="mw-icon-button"
      title={props.label}
      aria-label={props.label}
      aria-busy={props.busy}
      data-closes={props.closes}
      onClick={once(props.onClick)}
    >
      <Icon name={props.icon} />
    </button>
  );
}

/** Text in which no line ends between a figure and its unit. */
export function Sentence({ text }: { text: string }) {
  const parts = text.split(/([+−]?\d[\d.]* [kMGT]?B\b)/);
  return <>{parts.map((part, index) => (index % 2 ? <span class="mw-figure">{part}</span> : part))}</>;
}

export function Waiting({ store }: { store: Store }) {
  return (
    <span class="mw-waiting">
      {runningCell(store.history) ? "Queued behind the running cell" : "Working…"}
    </span>
  );
}

export function reveal(store: Store, cellId: string | null | undefined, at?: Line): void {
  if (cellId) store.host.notebook?.()?.reveal(cellId, at);
}

const INNER_PARTS = "button, .mw-code, .mw-remedies, .mw-peak, .mw-why, .mw-confirm";

/** Whether a click on a row or card was meant for it, rather than for a control or to select text. */
export function isPlainClick({ target, detail }: MouseEvent): boolean {
  const isOnInnerPart = target instanceof Element && target.closest(INNER_PARTS);
  return detail < 2 && !isOnInnerPart && getSelection()?.type !== "Range";
}

/** The second half of a double click lands on whichever button takes the first one's place. */
export function once(action: () => void): (event: MouseEvent) => void {
  return ({ detail }) => {
    if (detail < 2) action();
  };
}

/** Scrolls to the cell where there is a notebook to scroll, and is plain text elsewhere. */
export function CellLink(props: {
  store: Store;
  cell: { cell_id: string | null };
  at?: Line;
  children: ComponentChildren;
}) {
  const { store, cell, at, children } = props;
  if (!cell.cell_id || !store.host.notebook?.()) return <span>{children}</span>;
  return (
    <button class="mw-link" title="Go to the cell" onClick={() => reveal(store, cell.cell_id, at)}>
      {children}
    </button>
  );
}

export function Statement({ store, origin }: { store: Store; origin: Origin }) {
  return (
    <div class="mw-statement">
      <CellLink store={store} cell={origin} at={origin}>
        {place(origin, origin.line)}
      </CellLink>
      <code class="mw-clip" title={origin.source}>
        {origin.source}
      </code>
    </div>
  );
}

/** `select` shows the text selected instead, on a page served over plain HTTP, which has no clipboard. */
export function CopyButton({ text, label, select }: { text: string; label: string; select: () => void }) {
  const [copied, setCopied] = useState(false);
  const copy = async (): Promise<void> => {
    try {
      await navigator.clipboard.writeText(text);
      setCopied(true);
      setTimeout(() => setCopied(false), 2000);
    } catch {
      select();
    }
  };
  return (
    <button class="mw-link" onClick={() => void copy()}>
      {copied ? "Copied" : label}
    </button>
  );
}

export function Code({ code, insert }: { code: string; insert?: (code: string) => void }) {
  const block = useRef<HTMLPreElement>(null);
  const select = (): void => {
    if (block.current) getSelection()?.selectAllChildren(block.current);
  };
  return (
    <div class="mw-code">
      <pre ref={block}>{code}</pre>
      <div class="mw-code-actions">
        <CopyButton text={code} label="Copy" select={select} />
        {insert && !code.includes(HIDDEN) && (
          <button class="mw-link" onClick={() => insert(code)}>
            Insert as code
          </button>
        )}
      </div>
    </div>
  );
}

export function Remedies(props: {
  remedies: readonly Pick<Remedy, "text" | "code">[];
  insert?: (code: string) => void;
}) {
  return (
    <ul class="mw-remedies">
      {props.remedies.map(({ text, code }) => (
        <li key={text}>
          <p>{text}</p>
          {code && <Code code={code} insert={props.insert} />}
        </li>
      ))}
    </ul>
  );
}

export function inserter(store: Store, afterCellId: string | null): ((code: string) => void) | undefined {
  const notebook = store.host.notebook?.();
  return notebook && ((code) => notebook.insertCode(code, afterCellId));
}

export function NoticeBox({
  notice: { title, text, code, action },
  alone,
}: {
  notice: Notice;
  alone: boolean;
}) {
  return (
    <div class={alone ? "mw-notice mw-alone" : "mw-notice"} role="status">
      <strong>{title}</strong>
      <p>{text}</p>
      {code && <Code code={code} />}
      {action && (
        <button class="mw-button" onClick={action.run}>
          {action.label}
        </button>
      )}
    </div>
  );
}
