import * as format from "../format";
import { MARGIN, valueAt, type Scene } from "./scene";

export function positionAt({ range, pixel }: Scene, left: number): number {
  return Math.min(range[1], Math.max(range[0], range[0] + (left - MARGIN.l) * pixel));
}

/** The figures under the pointer. It stands in for Plotly's hover labels, which would read names as markup. */
export function Readout({ scene, left }: { scene: Scene; left: number }) {
  const position = positionAt(scene, left);
  const time = scene.timeline.timeAt(position);
  const cell = scene.timeline.bandAt(position)?.cell;
  const epoch = scene.history.epochs.findLast((tick) => tick.cell === cell?._view.serial && tick.t <= time);
  const rows = scene.panels.flatMap(({ title, series }) =>
    series.flatMap((each) => {
      const value = valueAt(each, time);
      const name = title ? `${title}, ${each.name.toLowerCase()}` : each.name;
      return value === undefined ? [] : [{ name, value }];
    }),
  );
  const side =
    left > scene.width / 2
      ? { right: `min(${scene.width - left + 10}px, 100% - 16em)` }
      : { left: `min(${left + 10}px, 100% - 16em)` };
  return (
    <>
      <div
        class="mw-crosshair"
        style={{ left: `${left}px`, top: `${MARGIN.t}px`, bottom: `${MARGIN.b}px` }}
      />
      <div class="mw-readout" style={side}>
        <code class="mw-clip">{cell ? `${format.prompt(cell)} ${cell._view.title}` : "Between cells"}</code>
        <div class="mw-muted">
          {format.clock(time)}
          {epoch && ` · ${epoch.kind === "fit" ? `epoch ${epoch.epoch + 1}` : epoch.kind}`}
        </div>
        <dl>
          {rows.map(({ name, value }) => (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{format.size(value)}</dd>
            </div>
          ))}
          {cell && (
            <div>
              <dt>Peak{cell.peak_line !== null && `, line ${cell.peak_line}`}</dt>
              <dd>{format.peak(cell)}</dd>
            </div>
          )}
        </dl>
        {cell?._view.peak_source && <code class="mw-clip mw-muted">{cell._view.peak_source}</code>}
      </div>
    </>
  );
}
