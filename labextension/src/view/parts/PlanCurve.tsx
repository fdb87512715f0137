import { size } from "../format";
import type { CellPeak } from "../records";

/** Each cell's expected peak, drawn over the recorded one. `caption` says with which edits. */
export function PlanCurve(props: {
  cells: readonly CellPeak[];
  expected: readonly number[];
  caption: string;
}) {
  const { cells, expected, caption } = props;
  const recorded = cells.map((cell) => cell.recorded);
  const top = Math.max(1, ...recorded, ...expected);
  const steps = (peaks: readonly number[]): string =>
    peaks.map((peak, index) => `${index},${1 - peak / top} ${index + 1},${1 - peak / top}`).join(" ");
  const floor = ` ${cells.length},1 0,1`;
  return (
    <figure class="mw-plan-curve">
      <svg
        viewBox={`0 0 ${cells.length} 1`}
        preserveAspectRatio="none"
        role="img"
        aria-label="The recorded and the expected peak of each cell"
      >
        <polygon class="mw-recorded" points={steps(recorded) + floor} />
        <polygon class="mw-expected" points={steps(expected) + floor} />
        <polyline points={steps(expected)} />
        {cells.map((cell, index) => (
          <rect key={index} x={index} width={1} height={1}>
            <title>
              {`${cell.label}: ${size(cell.recorded)} recorded, about ${size(expected[index] ?? null)} expected`}
            </title>
          </rect>
        ))}
      </svg>
      <figcaption class="mw-legend">
        <span>Peak of each cell:</span>
        <span>
          <i class="mw-key mw-key-shade" />
          recorded
        </span>
        <span>
          <i class="mw-key mw-key-area" style={{ color: "var(--mw-good)" }} />
          {caption}
        </span>
      </figcaption>
    </figure>
  );
}
