import * as format from "../format";
import { highestStep } from "../history";
import type { Cell, CodeLine, Value, PeakAt } from "../records";
import type { Store } from "../store";
import { CellLink, IconButton, reveal, Statement } from "./basics";
import { StepDetail } from "./StepParts";

const FEWEST_LOCALS = 5;
const LARGE = 16 * 2 ** 20;

function lineOf(peak: PeakAt): CodeLine {
  return { ...peak, cell_id: peak._view.cell_id };
}

/** What takes the user to a line, in a cell or in a file, if the host can. */
function routeTo(store: Store, at: CodeLine): (() => void) | undefined {
  const notebook = store.host.notebook?.();
  const { cell_id, file } = at;
  if (notebook && cell_id) return () => notebook.reveal(cell_id, at);
  const notebookPath = (store.history.state ?? store.history.crash?.snapshot)?._view.notebook;
  const open = file && notebookPath ? notebook?.fileOpener(file, notebookPath) : undefined;
  return open && (() => open(at));
}

/** Goes to the line of a cell's peak, or to the cell itself where that line is unknown or out of reach. */
export function goToPeak(store: Store, cell: Cell): void {
  const parts = highestStep(cell)?.parts;
  const inStep = parts && (cell._view.peaked_in_training || parts.memory !== "ram") ? parts._view.at : null;
  const peak = cell.peak_at ?? cell._view.vram_peak_at;
  const at = inStep ?? (peak && lineOf(peak));
  const route = at ? routeTo(store, at) : undefined;
  const { peak_line: line, _view } = cell;
  if (route) route();
  else
    reveal(store, cell.cell_id, line && _view.peak_source ? { line, source: _view.peak_source } : undefined);
}

/** A cell's peak under a heading of its own. */
export function PeakCard({ store, cell, close }: { store: Store; cell: Cell; close?: () => void }) {
  const total = format.totalPeak(cell);
  return (
    <section class="mw-peak-card" aria-label="Peak">
      <header>
        <i class="mw-key mw-key-mark" />
        <p>
          Peak <b>{format.peak(cell)}</b> in{" "}
          <CellLink store={store} cell={cell}>
            {format.place(cell, null).replace(/^(A cell|Cell )/, (start) => start.toLowerCase())}
          </CellLink>
          {total && <span class="mw-muted">, {total}</span>}
        </p>
        {close && <IconButton icon="close" label="Close the peak" closes onClick={close} />}
      </header>
      <CellPeaks store={store} cell={cell} />
    </section>
  );
}

/** All that is known of a cell's peaks. A training step's parts stand in for the line that added most. */
export function CellPeaks({ store, cell }: { store: Store; cell: Cell }) {
  const run = highestStep(cell);
  const { vram_peak_at: onGpu, peaked_in_training } = cell._view;
  const stepOnGpu = run?.parts && run.parts.memory !== "ram" ? run.parts._view.peak : 0;
  return (
    <>
      {run && <StepDetail run={run} />}
      {onGpu && stepOnGpu < 0.9 * onGpu._view.top && (
        <>
          <p>
            GPU peak <b>{format.vramPeak(cell)}</b>
          </p>
          <PeakDetail store={store} peak={onGpu} />
        </>
      )}
      {cell.peak_at && !peaked_in_training && (
        <>
          {(run ?? onGpu) && (
            <p>
              RAM peak <b>{format.peak(cell)}</b>
            </p>
          )}
          <PeakDetail store={store} peak={cell.peak_at} />
        </>
      )}
    </>
  );
}

/** The line, the library call under it, and the large variables that were alive. */
export function PeakDetail({ store, peak }: { store: Store; peak: PeakAt }) {
  return (
    <div class="mw-peak mw-stack">
      <PeakLine store={store} peak={peak} />
      {peak.locals.length > 0 && <Locals peak={peak} />}
    </div>
  );
}

export function PeakLine({ store, peak }: { store: Store; peak: PeakAt }) {
  const at = lineOf(peak);
  const route = routeTo(store, at);
  const place = format.codePlace(at, { near: peak._view.uncertain });
  return (
    <>
      <p class="mw-muted" title={peak.file ?? undefined}>
        {route ? (
          <button class="mw-link" title="Go to the line" onClick={route}>
            {place}
          </button>
        ) : (
          place
        )}
        {peak.function && (
          <>
            , in <code>{peak.function}</code>
          </>
        )}
      </p>
      <pre class="mw-peak-source">{peak.source}</pre>
      {peak.call && (
        <p class="mw-muted">
          Inside <code>{peak.call}</code>
        </p>
      )}
    </>
  );
}

/** Picks the first few of a sorted list, and every large one. */
export function isNotable({ bytes }: { bytes: number }, index: number): boolean {
  return index < FEWEST_LOCALS || bytes >= LARGE;
}

/** With a store, each has the line that made it. */
export function Locals({ peak, store }: { peak: PeakAt; store?: Store }) {
  return (
    <dl aria-label="Alive near the peak">
      {peak.locals.filter(isNotable).map((local, index) => (
        <LocalRow key={index} local={local} peak={peak} store={store} />
      ))}
    </dl>
  );
}

function LocalRow({ local, peak, store }: { local: Value; peak: PeakAt; store?: Store }) {
  const { function: owner, estimated, made_at } = local._view;
  const elsewhere = owner && owner !== peak.function ? `, in ${owner}` : "";
  const detail = format.contents(local) + elsewhere;
  return (
    <div>
      <dt class="mw-clip" title={`${local.name}: ${detail}`}>
        <code>
          <b>{local.name}</b>
        </code>{" "}
        <span class="mw-muted">{detail}</span>
      </dt>
      <dd>{format.estimate(local.bytes, estimated)}</dd>
      {store && made_at && !made_at.file && (
        <dd class="mw-made">
          <Statement store={store} origin={made_at} />
        </dd>
      )}
    </div>
  );
}
