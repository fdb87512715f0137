import { codePlace, estimate, size } from "../format";
import type { Parts, Run } from "../records";

const PHASES = {
  forward: "the forward pass",
  backward: "the backward pass",
  optimizer: "the optimizer's step",
};

interface Part {
  readonly key: string;
  readonly name: string;
  readonly bytes: number | null;
  readonly meaning: string;
}

function atThePeak(parts: Parts): Part[] {
  const { weights, gradients, optimizer, activations, temporaries, _view } = parts;
  return [
    { key: "weights", name: "Weights", bytes: weights, meaning: "Parameters and buffers, frozen ones too" },
    { key: "gradients", name: "Gradients", bytes: gradients, meaning: "Those that existed at the peak" },
    { key: "optimizer", name: "Optimizer state", bytes: optimizer, meaning: "Such as Adam's two averages" },
    {
      key: "activations",
      name: "Activations",
      bytes: activations,
      meaning: "With the batch and the outputs",
    },
    {
      key: "temporaries",
      name: "Temporaries",
      bytes: temporaries,
      meaning: "What the running operation needs",
    },
    {
      key: "activations",
      name: "The rest of the step",
      bytes: _view.unsplit,
      meaning: "Gradients, activations and temporaries, which one call of a graph doesn't tell apart",
    },
    { key: "other", name: "Other", bytes: _view.other, meaning: "Whatever is there beside the training" },
  ].filter(({ bytes }) => bytes);
}

function onTop({ memory, _view }: Parts): string[] {
  const sizes: [string, number | null][] = [
    [memory === "ram" ? "kept by malloc" : "cache", _view.cache],
    ["fragments", _view.fragments],
    ["CUDA context", _view.context],
  ];
  return sizes.flatMap(([name, bytes]) => (bytes ? [`${name} ${size(bytes)}`] : []));
}

/** What a training step's peak is made of. */
export function PartsBar({ parts }: { parts: Parts }) {
  const shown = atThePeak(parts);
  const beside = onTop(parts);
  return (
    <figure class="mw-account mw-parts" aria-label="What the step's peak is made of">
      <div class="mw-account-bar">
        {shown.map(({ key, name, bytes }) => (
          <i key={name} class={`mw-part-${key}`} title={name} style={{ flexGrow: bytes }} />
        ))}
      </div>
      <dl>
        {shown.map(({ key, name, bytes, meaning }) => (
          <div key={name} title={meaning}>
            <dt>
              <i class={`mw-part-${key}`} />
              {name}
            </dt>
            <dd>{estimate(bytes ?? 0, parts._view.estimated && key === "temporaries")}</dd>
          </div>
        ))}
      </dl>
      {beside.length > 0 && <figcaption class="mw-note">On top of that: {beside.join(" · ")}</figcaption>}
    </figure>
  );
}

export function StepDetail({ run: { parts, batch_size, largest_batch } }: { run: Run }) {
  if (!parts) return null;
  const { peak, phase, at, estimated } = parts._view;
  return (
    <div class="mw-peak mw-stack">
      <p>
        A training step{batch_size !== null && ` with a batch of ${batch_size.toLocaleString("en")}`} peaks at{" "}
        <b>{estimate(peak, estimated)}</b> {parts.memory === "ram" ? "in RAM" : "on the GPU"}
        {phase && `, in ${PHASES[phase]}`}.
        {largest_batch ? ` Batches of up to about ${largest_batch.toLocaleString("en")} would fit.` : ""}
      </p>
      {at && (
        <>
          <p class="mw-muted">{codePlace(at, { near: false })}</p>
          <pre class="mw-peak-source">{at.source}</pre>
        </>
      )}
      <PartsBar parts={parts} />
    </div>
  );
}
