import { limitPlace, size } from "../format";
import { currentRam, currentVram, type History } from "../history";
import type { Gpu, GpuReading, Ram, Snapshot } from "../records";
import { ClusterGauges } from "./ClusterGauges";
import { Meter, type Part } from "./Meter";

/** With less than this share of the limit free, a gauge turns to a warning. */
const TIGHT = 0.1;

export function isTight(free: number | null, total: number | null): boolean {
  return free !== null && total !== null && free < total * TIGHT;
}

export function ramParts({ rss, children, limit, available }: Ram): Part[] {
  return [
    { kind: "others", upTo: limit !== null && available !== null ? limit - available : null },
    { kind: "children", upTo: children ? rss + children : null },
    { kind: "kernel", upTo: rss },
  ];
}

export function Gauges({ history, state }: { history: History; state: Snapshot }) {
  return (
    <div class="mw-gauges">
      <RamGauge
        ram={currentRam(history, state)}
        file={history.samples.at(-1)?.file ?? 0}
        noGpu={state._view.lacks_gpu}
      />
      <ClusterGauges history={history} state={state} />
      {state.gpus.map((gpu) => (
        <GpuGauge key={gpu.uuid} gpu={gpu} now={currentVram(history, state, gpu)} />
      ))}
    </div>
  );
}

function RamGauge({ ram, file, noGpu }: { ram: Ram; file: number; noGpu: boolean }) {
  const { rss, children, limit, available, overflow } = ram;
  const tight = isTight(available, limit);
  const facts = [
    available === null
      ? "free memory unknown"
      : `${tight ? "only " : ""}${size(available)} free ${limitPlace(ram)}`,
    // The system can take these pages back, which is why used and free can add up to more than the limit.
    ...(file > (limit ?? Infinity) / 50 ? [`${size(file)} file-backed`] : []),
    ...(children ? [`${size(children)} in child processes`] : []),
    ...(overflow ? [`${size(overflow)} in overflow`] : []),
    ...(noGpu ? ["no\u00a0GPU"] : []),
  ];
  return (
    <div class={tight ? "mw-gauge mw-tight" : "mw-gauge"}>
      <div class="mw-gauge-line">
        <span class="mw-gauge-name">RAM</span> <b>{size(rss)}</b>{" "}
        <span class="mw-muted mw-clip">{limit === null ? "limit unknown" : `of ${size(limit)} `}</span>
      </div>
      {limit !== null && <Meter label="RAM" total={limit} parts={ramParts(ram)} />}
      <div class="mw-gauge-facts">{facts.join(" · ")}</div>
    </div>
  );
}

function GpuGauge({ gpu: { name, total, _view }, now }: { gpu: Gpu; now: GpuReading }) {
  const label = `GPU ${_view.index}`;
  const held = now.process ?? now.reserved;
  const known = [
    { value: now.live, word: "live" },
    now.process === null ? { value: now.reserved, word: "reserved" } : { value: now.process, word: "held" },
    { value: now.device, word: now.process === null && now.live === null ? "used" : "used in all" },
  ].filter(({ value }) => value !== null);
  const [first, ...rest] = _view.lost ? [] : known;
  if (_view.idle && !_view.lost && !first) {
    return (
      <div class="mw-gauge" title="The card is not read until this kernel uses a GPU, so that it can sleep.">
        <div class="mw-gauge-line">
          <span class="mw-gauge-name">{label}</span>{" "}
          <span class="mw-muted mw-clip">not used by this kernel</span>
        </div>
        <div class="mw-gauge-facts">{total === null ? name : `${size(total)} · ${name}`}</div>
      </div>
    );
  }
  const whole = _view.unified ? ", within RAM" : total === null ? "" : ` of ${size(total)}`;
  const facts = _view.lost
    ? ["the driver has lost this GPU"]
    : [
        ...rest.map(({ value, word }) => `${size(value)} ${word}`),
        ...(held === null && !_view.idle ? ["kernel's share unknown"] : []),
      ];
  const parts = [
    { kind: "others", upTo: now.device },
    { kind: "held", upTo: held },
    { kind: "live", upTo: now.live },
  ];
  // A framework that reserves the whole card is normal, so only live tensors make it tight.
  const tight =
    !_view.unified &&
    now.live !== null &&
    now.free !== null &&
    isTight(now.free + (now.reserved ?? now.process ?? Infinity) - now.live, total);
  return (
    <div class={tight ? "mw-gauge mw-tight" : "mw-gauge"}>
      <div class="mw-gauge-line">
        <span class="mw-gauge-name">{label}</span> <b>{size(first?.value ?? null)}</b>{" "}
        <span class="mw-muted mw-clip">{first && first.word + whole}</span>
      </div>
      {first && total !== null && !_view.unified && <Meter label={label} total={total} parts={parts} />}
      <div class="mw-gauge-facts">{[...facts, name].join(" · ")}</div>
    </div>
  );
}
