import { useState } from "preact/hooks";

import * as format from "../format";
import { hasPeakDetail, highestStep, latestRuns } from "../history";
import type { Cell } from "../records";
import type { Store } from "../store";
import { CellLink, isPlainClick } from "./basics";
import { CellPeaks, goToPeak } from "./Peak";

const MOST_ROWS = 100;
/** Below this a change is the interpreter's own noise, and is shown faintly. */
const NOISE = 1e6;

const COLUMNS = {
  Cell: (cell: Cell) => cell._view.serial,
  Time: (cell: Cell) => cell.seconds,
  Change: (cell: Cell) => cell.ram.end - cell.ram.start,
  Peak: (cell: Cell) => cell.ram.peak,
  "GPU peak": (cell: Cell) => cell._view.vram_peak ?? -1,
};

type Column = keyof typeof COLUMNS;

export function Cells({ store }: { store: Store }) {
  const [order, setOrder] = useState<Column>("Cell");
  const { cells } = store.history;
  if (cells.length === 0)
    return <p class="mw-empty">No cell has run since watching began. Run one to see it here.</p>;

  const withGpu = cells.some((cell) => cell._view.vram_peak !== null);
  const columns = (Object.keys(COLUMNS) as Column[]).filter((column) => withGpu || column !== "GPU peak");
  const rows = [...cells].sort((a, b) => COLUMNS[order](b) - COLUMNS[order](a)).slice(0, MOST_ROWS);
  const latest = new Set(latestRuns(cells));
  return (
    <table class="mw-table mw-cells">
      {cells.length > rows.length && (
        <caption>{rows.length} cells are shown. Sort by peak or change to see notable older ones.</caption>
      )}
      <thead>
        <tr>
          {columns.map((column) => (
            <th
              key={column}
              class={column === "Time" ? "mw-roomy" : undefined}
              aria-sort={column === order ? "descending" : undefined}
            >
              <button onClick={() => setOrder(column)}>
                {column === "Cell" && format.isScript() ? "Line" : column}
              </button>
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((cell) => (
          <Row
            key={cell._view.serial}
            store={store}
            cell={cell}
            withGpu={withGpu}
            isLatest={latest.has(cell)}
          />
        ))}
      </tbody>
    </table>
  );
}

function Row({
  store,
  cell,
  withGpu,
  isLatest,
}: {
  store: Store;
  cell: Cell;
  withGpu: boolean;
  isLatest: boolean;
}) {
  const { ram, status, _view } = cell;
  const place = peakPlace(cell);
  const [open, setOpen] = useState(false);
  const change = ram.end - ram.start;
  const total = format.totalPeak(cell);
  const toggle = (): void => {
    if (!open) goToPeak(store, cell);
    setOpen(hasPeakDetail(cell) && !open);
  };
  return (
    <>
      <tr
        class={isLatest ? undefined : "mw-muted"}
        data-item={`cell ${_view.serial}`}
        tabIndex={-1}
        onClick={(event) => isPlainClick(event) && toggle()}
      >
        <td>
          <div class="mw-statement">
            <CellLink store={store} cell={cell}>
              {format.prompt(cell)}
            </CellLink>
            <code class="mw-clip" title={_view.title}>
              {_view.title}
            </code>
          </div>
          <div class="mw-detail mw-clip">
            {status !== "ok" && <span class={`mw-status-${status}`}>{status}</span>}
            {!isLatest && <span>earlier run</span>}
            {cell.overflow && <span>{format.overflowPeak(cell)}</span>}
            {cell.runs.length > 0 && <span>{format.runs(cell)}</span>}
            {place ? (
              <span>
                <button class="mw-link" aria-expanded={open} data-closes={open || undefined} onClick={toggle}>
                  {place}
                </button>
              </span>
            ) : (
              <PeakStatement cell={cell} />
            )}
          </div>
        </td>
        <td class="mw-roomy mw-muted">{format.duration(cell.seconds)}</td>
        <td class={Math.abs(change) < NOISE ? "mw-muted" : undefined}>{format.change(change)}</td>
        <td title={cell.peak_sampled ? "Sampled: the true peak may be higher" : undefined}>
          {format.peak(cell)}
          {total && <div class="mw-detail mw-total">{total}</div>}
        </td>
        {withGpu && (
          <td title={_view.vram_sampled ? "Sampled: the true peak may be higher" : undefined}>
            {format.vramPeak(cell)}
          </td>
        )}
      </tr>
      {open && (
        <tr class="mw-why">
          <td colSpan={withGpu ? 5 : 4}>
            <div class="mw-stack">
              <CellPeaks store={store} cell={cell} />
            </div>
          </td>
        </tr>
      )}
    </>
  );
}

/** The words of the link that opens a cell's peak. A cell of one line needs none. */
function peakPlace(cell: Cell): string | null {
  const peak = cell.peak_at ?? cell._view.vram_peak_at;
  if (highestStep(cell)) return "parts of a step";
  if (!peak || peak.source === cell._view.title) return null;
  if (peak.function) return `peak in ${peak.function}`;
  if ((peak.file && peak.file !== cell._view.file) || peak.execution_count !== cell.execution_count)
    return "show the peak";
  return `peak ${peak._view.uncertain ? "near" : "on"} line ${peak.line}`;
}

/** All that is known of a peak that was too small to explain. */
function PeakStatement({ cell: { ram, peak_line, _view } }: { cell: Cell }) {
  if (!_view.peak_source || _view.peak_source === _view.title || ram.peak - ram.start < NOISE) return null;
  return (
    <span title={_view.peak_source}>
      peak on line {peak_line}: <code>{_view.peak_source}</code>
    </span>
  );
}
