import { size } from "../format";
import type { History } from "../history";
import type { Cluster, ClusterReading, Snapshot } from "../records";
import { Meter } from "./Meter";

/** Dask pauses a worker at this share of its limit. */
const FULL = 0.8;

export function ClusterGauges({ history, state }: { history: History; state: Snapshot }) {
  const last = history.samples.at(-1);
  const newer = last && last.t >= state.taken_at ? last.clusters : undefined;
  return (
    <>
      {state._view.clusters.map((cluster) => (
        <ClusterGauge key={cluster.address} cluster={cluster} now={newer?.[cluster.address] ?? cluster.now} />
      ))}
    </>
  );
}

function ClusterGauge({ cluster, now }: { cluster: Cluster; now: ClusterReading }) {
  const { address, engine, worker_count: count, fullest, fullest_limit: fullestLimit, silent } = cluster;
  const { used, limit, spilled, unmanaged } = now;
  const tight = !silent && fullestLimit !== null && fullest > FULL * fullestLimit;
  const facts = [
    count === 1 ? "1 worker" : `${count} workers`,
    ...(count > 1 && fullestLimit ? [`fullest ${size(fullest)} of ${size(fullestLimit)}`] : []),
    `${size(unmanaged)} unmanaged`,
    ...(spilled ? [`${size(spilled)} spilled`] : []),
  ];
  return (
    <div class={tight ? "mw-gauge mw-tight" : "mw-gauge"} title={address}>
      <div class="mw-gauge-line">
        <span class="mw-gauge-name">{engine}</span> <b>{size(silent ? null : used)}</b>{" "}
        {!silent && <span class="mw-muted mw-clip">{limit === null ? "no limit" : `of ${size(limit)}`}</span>}
      </div>
      {!silent && limit !== null && (
        <Meter label={`${engine} workers`} total={limit} parts={[{ kind: "workers", upTo: used }]} />
      )}
      <div class="mw-gauge-facts">{silent ? "the scheduler is not answering" : facts.join(" · ")}</div>
    </div>
  );
}
