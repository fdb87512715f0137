import type { Cell } from "./records";

const NARROWEST_CELL = 0.12;
const WIDEST_PAUSE = 0.4;

export interface Band {
  readonly cell: Cell;
  readonly from: number;
  readonly to: number;
}

/** The index of the first item that passes `test`, where all that fail it come first. */
export function bisect<T>(items: readonly T[], test: (item: T) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(items[middle] as T)) high = middle;
    else low = middle + 1;
  }
  return low;
}

function interpolate(value: number, from: readonly number[], to: readonly number[]): number {
  const next = bisect(from, (knot) => knot >= value);
  const [a, b, c, d] = [from[next - 1], from[next], to[next - 1], to[next]];
  if (a === undefined || b === undefined || c === undefined || d === undefined) return d ?? c ?? 0;
  return c + ((value - a) / (b - a)) * (d - c);
}

/**
 * The chart's horizontal axis. A cell is as wide as the square root of its duration, so that a
 * quick allocation stays visible beside an hour of training, and a lunch break is a sliver.
 */
export class Timeline {
  readonly bands: Band[] = [];
  private readonly times: number[];
  private readonly positions = [0];
  private time: number;
  width = 0;

  constructor(cells: readonly Cell[], first: number, last: number) {
    this.time = Math.min(first, cells[0]?.started_at ?? first);
    this.times = [this.time];
    for (const cell of cells) {
      this.pause(cell.started_at);
      const from = this.width;
      const growing = cell.status === "running" && cell === cells.at(-1);
      const end = Math.max(cell.started_at + cell.seconds, growing ? last : 0);
      this.advance(end, Math.max(NARROWEST_CELL, Math.sqrt(Math.max(0, end - this.time))));
      this.bands.push({ cell, from, to: this.width });
    }
    this.pause(last);
  }

  positionOf(time: number): number {
    return interpolate(time, this.times, this.positions);
  }

  timeAt(position: number): number {
    return interpolate(position, this.positions, this.times);
  }

  bandAt(position: number): Band | undefined {
    const band = this.bands[bisect(this.bands, ({ to }) => to >= position)];
    return band && band.from <= position ? band : undefined;
  }

  private pause(until: number): void {
    if (until > this.time) this.advance(until, Math.min(WIDEST_PAUSE, Math.sqrt(until - this.time)));
  }

  private advance(until: number, width: number): void {
    this.time = Math.max(this.time, until); // clocks can step back
    this.width += width;
    this.times.push(this.time);
    this.positions.push(this.width);
  }
}
