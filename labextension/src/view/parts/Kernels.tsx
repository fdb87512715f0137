import { useEffect, useState } from "preact/hooks";

import { counted, duration, limitPlace, size } from "../format";
import type { Machine } from "../host";
import type { Kernel, Kernels as Census, Variable } from "../records";
import type { Store } from "../store";
import { once } from "./basics";
import { Meter } from "./Meter";

const PAUSE_MS = 3000;
const MOST_NAMED = 3;
const LARGE = 16e6;

/** Asks only while it is shown. */
function useCensus(machine: Machine | undefined): { census?: Census; trouble?: string; again: () => void } {
  const [answer, setAnswer] = useState<{ census?: Census; trouble?: string }>({});
  const [round, setRound] = useState(0);
  useEffect(() => {
    let isShown = true;
    let timer = 0;
    const ask = async (): Promise<void> => {
      if (machine && !document.hidden) {
        const fresh = await machine.list().then(
          (census) => ({ census }),
          (error: unknown) => ({ trouble: reasonOf(error) }),
        );
        if (isShown) setAnswer(fresh);
      }
      if (isShown) timer = window.setTimeout(() => void ask(), PAUSE_MS);
    };
    void ask();
    return () => {
      isShown = false;
      window.clearTimeout(timer);
    };
  }, [machine, round]);
  return { ...answer, again: () => setRound((count) => count + 1) };
}

function reasonOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function Kernels({ store }: { store: Store }) {
  const { machine } = store.host;
  const { census, trouble, again } = useCensus(machine);
  const [done, setDone] = useState("");
  if (!machine || !census) return <p class="mw-empty">{trouble ?? "Looking for kernels…"}</p>;

  const { kernels, ram } = census;
  const total = kernels.reduce((sum, kernel) => sum + kernel.ram, 0);
  const used = ram.limit !== null && ram.available !== null ? ram.limit - ram.available : null;
  const parts = [
    { kind: "others", upTo: used },
    { kind: "kernel", upTo: Math.min(total, used ?? total) },
  ];
  const shutDown = async (kernel: Kernel): Promise<void> => {
    const said = await machine.shutDown(kernel).then(
      () => `Shut down the kernel of ${nameOf(kernel)}, which held ${size(kernel.ram)}.`,
      (error: unknown) => `The kernel of ${nameOf(kernel)} was not shut down: ${reasonOf(error)}`,
    );
    setDone(said);
    again();
  };
  return (
    <div class="mw-kernels">
      <p>
        {kernels.length === 0
          ? "No kernel is running"
          : `${counted(kernels.length, "kernel")}: ${size(total)}`}
        <span class="mw-muted">
          {" "}
          · {size(ram.available)} of {size(ram.limit)} free {limitPlace(ram)}
        </span>
      </p>
      {ram.limit !== null && <Meter label="All kernels" total={ram.limit} parts={parts} />}
      <p class="mw-note" role="status">
        {done}
      </p>
      <ul>
        {kernels.map((kernel) => (
          <Row key={kernel.pid} machine={machine} kernel={kernel} shutDown={shutDown} />
        ))}
      </ul>
    </div>
  );
}

function nameOf({ notebook, pid }: Kernel): string {
  return notebook?.split(/[\\/]/).at(-1) ?? `process ${pid}`;
}

interface RowProps {
  machine: Machine;
  kernel: Kernel;
  shutDown: (kernel: Kernel) => Promise<void>;
}

function Row({ machine, kernel, shutDown }: RowProps) {
  const [step, setStep] = useState<"listed" | "asking" | "ending">("listed");
  const isServed = machine.serves(kernel);
  const open = machine.opener(kernel);
  const idle = kernel.idle_seconds === null ? "" : `idle ${duration(Math.max(1, kernel.idle_seconds), 0)}`;
  const facts = [
    machine.isCurrent(kernel) && "this notebook",
    kernel.is_busy ? "busy" : idle,
    kernel.vram !== null && `${size(kernel.vram)} VRAM`,
    kernel.children >= LARGE && `${size(kernel.children)} in children`,
    !isServed && `started elsewhere, pid ${kernel.pid}`,
  ];
  const end = (): void => {
    setStep("ending");
    void shutDown(kernel).then(() => setStep("listed"));
  };
  return (
    <li class="mw-kernel" data-item={`kernel ${kernel.pid}`} tabIndex={-1}>
      <div
        class="mw-kernel-line"
        title={`${kernel.notebook ?? "No notebook is known"}, process ${kernel.pid}`}
      >
        {open ? (
          <button class="mw-link mw-clip" onClick={open}>
            {nameOf(kernel)}
          </button>
        ) : (
          <span class="mw-clip">{nameOf(kernel)}</span>
        )}
        <b>{size(kernel.ram)}</b>
      </div>
      <div class="mw-variable-foot">
        <div class="mw-detail">{facts.filter(Boolean).join(" · ")}</div>
        {step === "ending" && <span class="mw-waiting">Shutting down…</span>}
        {step === "asking" && (
          <Confirm machine={machine} kernel={kernel} end={end} cancel={() => setStep("listed")} />
        )}
        {step === "listed" && isServed && (
          <div class="mw-fixes">
            <button class="mw-quiet" onClick={() => setStep("asking")}>
              Shut down
            </button>
          </div>
        )}
      </div>
    </li>
  );
}

function Confirm(props: { machine: Machine; kernel: Kernel; end: () => void; cancel: () => void }) {
  const { machine, kernel, end, cancel } = props;
  const { kernel_id: id, is_watched: isWatched } = kernel;
  const [variables, setVariables] = useState<readonly Variable[]>([]);
  useEffect(() => {
    if (id && isWatched) machine.variablesOf(id).then(setVariables, () => undefined);
  }, [machine, id, isWatched]);
  const named = variables
    .filter(({ bytes, _view }) => bytes + _view.gpu_bytes >= LARGE)
    .slice(0, MOST_NAMED)
    .map(({ name, bytes, _view }) => `${name} (${size(bytes + _view.gpu_bytes)})`);
  return (
    <div class="mw-fixes mw-confirm" role="alert">
      <span class="mw-note">
        {kernel.is_busy && "It is running a cell, which will be stopped. "}
        All of its variables will be lost{named.length > 0 && `, such as ${named.join(", ")}`}. The notebook
        keeps its code and outputs.
      </span>
      <button class="mw-button mw-primary" onClick={once(end)}>
        Shut it down
      </button>
      <button class="mw-button" data-closes onClick={cancel}>
        Cancel
      </button>
    </div>
  );
}
