import { range, size } from "../format";
import { atMost } from "../planning";
import type { Plan } from "../records";

/** Each cell's expected peak, drawn over the recorded one. `caption` says with which edits. */
export function PlanCurve(props: { plan: Plan; expected: readonly number[]; caption: string }) {
  const { plan, expected, caption } = props;
  const { cells } = plan;
  const recorded = cells.map((cell) => cell.recorded);
  const highest = expected.map((peak, index) => atMost(plan, peak, recorded[index]));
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
        <polygon class="mw-may-stay" points={steps(highest) + floor} />
        <polygon class="mw-expected" points={steps(expected) + floor} />
        <polyline points={steps(expected)} />
        {cells.map((cell, index) => (
          <rect key={index} x={index} width={1} height={1}>
            <title>
              {`${cell.label}: ${size(cell.recorded)} recorded, about ${range(expected[index] ?? 0, highest[index] ?? 0)} expected`}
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
        {plan.may_stay > 0 && (
          <span>
            <i class="mw-key mw-key-shade mw-may-stay" />
            may stay
          </span>
        )}
      </figcaption>
    </figure>
  );
}
