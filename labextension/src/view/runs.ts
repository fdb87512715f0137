/** Says whether a plan's peak is that of one whole run of the notebook. */
import type { Cell, NotebookCell, Plan } from "./records";

const NOT_USER_CODE = /^\s*($|#|%memwatch\b|%load_ext jupyter_memwatch)/;

/** Every cell ran once in one kernel, from top to bottom, and none failed. */
export interface WholeRun {
  readonly peak: number;
  readonly journal: string | null;
  /** How many cells ran before watching began. Their peaks are unknown. */
  readonly unwatched: number;
}

export function isOnlyOurs(source: string): boolean {
  return source.split("\n").every((line) => NOT_USER_CODE.test(line));
}

/** Sums up the run that a plan was made from, or gives null if that was not whole. */
export function wholeRun(
  plan: Plan,
  cells: readonly NotebookCell[],
  history: { readonly journal: string | null; readonly cells: readonly Cell[] },
): WholeRun | null {
  const ours = new Set(cells.filter(({ source }) => isOnlyOurs(source)).map(({ cell_id }) => cell_id));
  const users = cells.filter(({ cell_id }) => !ours.has(cell_id));
  const positions = new Map(users.map(({ cell_id }, position) => [cell_id, position]));
  const positionsOf = (ran: readonly { cell_id: string | null }[]): number[] =>
    ran.flatMap(({ cell_id }) => (ours.has(cell_id ?? "") ? [] : (positions.get(cell_id ?? "") ?? -1)));

  // The history may lag behind the plan, and drops old cells, so it tells only of order and reruns.
  const isInOrder = positionsOf(history.cells).every((at, index, all) => at > (all[index - 1] ?? -1));
  const planned = positionsOf(plan.cells);
  const unwatched = users.length - planned.length;
  const reachesEnd = planned.length > 0 && planned.every((at, index) => at === unwatched + index);
  if (!isInOrder || !reachesEnd || users.some(({ pending }) => pending)) return null;
  return { peak: plan.recorded_peak, journal: history.journal, unwatched };
}

/** Says whether two runs were measured alike: each in a kernel of its own, and from the same cell on. */
export function areAlike(earlier: WholeRun, later: WholeRun): boolean {
  return earlier.journal !== later.journal && earlier.unwatched === later.unwatched;
}
