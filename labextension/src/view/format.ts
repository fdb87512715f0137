import type { Cell, CodeLine, Value, Origin, Ram, Run, Variable } from "./records";

const UNITS = ["B", "kB", "MB", "GB", "TB", "PB"];
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, roundingMode: "halfEven" });

/** Decimal units, as units.py writes them, so that a button and its message agree. */
export function size(bytes: number | null): string {
  if (bytes === null) return "unknown";
  let value = Math.abs(bytes);
  let unit = 0;
  for (; value >= 999.5 && unit < UNITS.length - 1; unit++) value /= 1000;
  // Python rounds the float's exact value, and ties to even.
  const digits =
    unit > 0 && value < 999.5 ? THREE_DIGITS.format(value.toPrecision(21) as `${number}`) : Math.round(value);
  return `${bytes < 0 ? "−" : ""}${digits} ${UNITS[unit] ?? ""}`;
}

/** One figure, unless the two would read differently. */
export function range(lowest: number, highest: number): string {
  return size(lowest) === size(highest) ? size(lowest) : `${size(lowest)} to ${size(highest)}`;
}

export function estimate(bytes: number, estimated: boolean): string {
  return (estimated ? "≈ " : "") + size(bytes);
}

/** What a variable keeps alive. */
export function holds({ bytes, estimated, _view }: Variable): string {
  return _view.is_partial ? `at least ${size(bytes)}` : estimate(bytes, estimated);
}

export function change(bytes: number): string {
  return (bytes > 0 ? "+" : "") + size(bytes);
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function duration(seconds: number, digits = seconds < 10 ? 1 : 0): string {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toFixed(digits)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** The time of day, with the date unless it is today. */
export function clock(time: number): string {
  const date = new Date(time * 1000);
  const today = date.toDateString() === new Date().toDateString();
  return today ? date.toLocaleTimeString() : date.toLocaleString();
}

let script: string | undefined;

/** For a script's report. Its cells are its statements, and each has the number of its line. */
export function nameScript(path: string): void {
  script = fileName(path);
}

export function isScript(): boolean {
  return script !== undefined;
}

function fileName(path: string): string | undefined {
  return path.split(/[\\/]/).at(-1);
}

export function prompt({ execution_count }: Cell | Origin): string {
  return script ? `${execution_count ?? ""}` : `[${execution_count ?? " "}]`;
}

export function place({ execution_count }: Cell | Origin, line: number | null): string {
  if (script) return `${script}, line ${line ?? execution_count ?? ""}`;
  const cell = execution_count === null ? "A cell" : `Cell ${execution_count}`;
  return line === null ? cell : `${cell}, line ${line}`;
}

/** Such as "Cell 2, line 9" or "train.py, near line 40". */
export function codePlace(at: CodeLine, { near }: { near: boolean }): string {
  const where = (at.file && fileName(at.file)) ?? script ?? place(at, null);
  return `${where}, ${near ? "near " : ""}line ${at.line}`;
}

/** Such as "float64 (60000, 784)" or "list of 500 ndarray". */
export function contents({ type, _view: { dtype, shape, length, item_type } }: Value): string {
  if (shape) return `${dtype || type} (${shape.join(", ")}${shape.length === 1 ? "," : ""})`;
  if (length === null) return type;
  return [`${type} of ${length.toLocaleString("en")}`, dtype, item_type].filter(Boolean).join(" ");
}

/** The peak of the kernel and its child processes together, if that reads higher than the kernel's own. */
export function totalPeak({ total, ram }: Cell): string | null {
  const differs = total && total.peak > ram.peak && size(total.peak) !== size(ram.peak);
  return differs ? `${size(total.peak)} with children` : null;
}

/** A peak that was sampled is only a lower bound. */
export function peak(cell: Cell): string {
  return (cell.peak_sampled ? "≥ " : "") + size(cell.ram.peak);
}

export function runs(cell: Cell): string {
  const describe = ({ kind, epochs }: Run): string => {
    const count = (epochs.at(-1)?.epoch ?? 0) + 1;
    return count > 1 ? `${kind}, ${count} epochs` : kind;
  };
  const shown = cell.runs.slice(0, 2).map(describe);
  const more = cell.run_count - shown.length;
  return [...shown, ...(shown.length > 0 && more > 0 ? [`${more} more`] : [])].join(" · ");
}

const LIMITS: Record<string, string> = {
  host: "on this machine",
  cgroup: "in this container",
  commit: "under Windows' commit limit",
};

/** Completes "2 GB free …". */
export function limitPlace({ limit_source }: Ram): string {
  return limit_source ? (LIMITS[limit_source] ?? `under ${limit_source}`) : "";
}

export function overflowPeak({ overflow }: Cell): string | null {
  return overflow && `${size(overflow.peak)} in overflow`;
}

export function vramPeak({ _view }: Cell): string {
  return (_view.vram_sampled ? "≥ " : "") + size(_view.vram_peak);
}
