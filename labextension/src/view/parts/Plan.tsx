import { useEffect, useState } from "preact/hooks";

import { change, size } from "../format";
import { expectedSize, idOf, isOnlyForVram, lowersVram } from "../planning";
import type { CellChange, Plan as PlanRecord, PlannedEdit } from "../records";
import type { Store } from "../store";
import { Applied, offersRestart } from "./Applied";
import { CellLink, Code, CopyButton, Icon, NoticeBox, once, Remedies, Waiting } from "./basics";
import { PlanCurve } from "./PlanCurve";

/** The plan, and those of its edits that the notebook has. */
interface PlanProps {
  store: Store;
  plan: PlanRecord;
  applied: readonly PlannedEdit[] | null;
}

export function Plan({ store }: { store: Store }) {
  const { plan, applied, awaitsRun, review } = store.planning;
  useFreshPlan(store);
  const showsPlan = plan !== null && !(awaitsRun && applied === null);
  return (
    <div class="mw-plan">
      <Applied store={store} listsEdits={!showsPlan || applied?.length !== review?.edits.length} />
      {showsPlan && plan.cells.length > 0 && <Edits store={store} plan={plan} applied={applied} />}
      {showsPlan && plan.cells.length === 0 && <NeedsRun store={store} notes={plan.notes} />}
      {!plan && !awaitsRun && <NoPlan store={store} />}
    </div>
  );
}

/** Asks when the tab opens, after each cell, after Undo, and once applied edits have run. */
function useFreshPlan(store: Store): void {
  const { planning, canAct, history } = store;
  const lastFinished = history.lastEnded;
  const hasEdits = planning.review !== null;
  const hasRunEdits = hasEdits && !planning.awaitsRun;
  const lacksPlan = !planning.answer && !planning.awaitsRun;
  useEffect(() => {
    // This redraws the view, which must not happen inside a render.
    if (canAct) queueMicrotask(() => planning.follow());
  }, [planning, canAct, history.journal, lastFinished, hasEdits]);
  useEffect(() => {
    if (canAct && (hasRunEdits || lacksPlan)) queueMicrotask(() => planning.follow());
  }, [planning, canAct, hasRunEdits, lacksPlan]);
}

function NoPlan({ store }: { store: Store }) {
  const { planning } = store;
  if (!store.canAct) return <p class="mw-empty">A plan needs a kernel that is being watched.</p>;
  if (!planning.answer || planning.waiting) {
    return (
      <p class="mw-empty">
        <Waiting store={store} />
      </p>
    );
  }
  const text = planning.answer.outcome.message;
  const action = { label: "Try again", run: () => void planning.refresh() };
  return <NoticeBox notice={{ title: "The kernel made no plan", text, action }} alone />;
}

/** The kernel has no record that fits the notebook, and its notes say why. */
function NeedsRun({ store, notes }: { store: Store; notes: readonly string[] }) {
  const sources = store.host.notebook?.()?.sources;
  const { review } = store.planning;
  const action =
    sources && !(review && (review.isRunning || offersRestart(review)))
      ? { label: "Restart and Run All", run: () => sources.restartAndRunAll() }
      : undefined;
  return <NoticeBox notice={{ title: "No plan yet", text: notes.join(" "), action }} alone={!review} />;
}

function Edits({ store, plan, applied }: PlanProps) {
  const [pointed, setPointed] = useState<PlannedEdit | null>(null);
  const hasEdits = plan.edits.length > 0;
  return (
    <>
      <Headline plan={plan} peakBefore={store.planning.peakBefore} />
      {hasEdits && !isOnlyForVram(plan) && (
        <Curve store={store} plan={plan} applied={applied} pointed={pointed} />
      )}
      {hasEdits && store.planning.canApply && <Actions store={store} plan={plan} applied={applied} />}
      <ol class="mw-cards" onPointerLeave={() => setPointed(null)}>
        {plan.edits.map((edit, index) => (
          <li key={index} class="mw-edit" data-item={`edit ${index}`} onPointerEnter={() => setPointed(edit)}>
            <Edit store={store} plan={plan} applied={applied} edit={edit} />
          </li>
        ))}
      </ol>
      {plan.advice.length > 0 && <h4>For your judgement</h4>}
      {plan.advice.map(({ text, remedies }) => (
        <div key={text} class="mw-stack">
          <p>{text}</p>
          {remedies.length > 0 && <Remedies remedies={remedies} />}
        </div>
      ))}
      {plan.notes.map((note) => (
        <p key={note} class="mw-note">
          {note}
        </p>
      ))}
    </>
  );
}

function Headline({ plan, peakBefore }: { plan: PlanRecord; peakBefore: number | null }) {
  const { edits, recorded_peak, expected_peak } = plan;
  const expected = expectedSize(plan, expected_peak);
  const peak = (name: string): string => (plan.ran_out ? `${name} before the failure` : `next run's ${name}`);
  return (
    <>
      {peakBefore !== null && (
        <p class="mw-compared">
          This run has peaked at <b>{size(recorded_peak)}</b>. Before the edits, the peak was{" "}
          {size(peakBefore)}.
        </p>
      )}
      {edits.length === 0 ? (
        <p class="mw-muted">
          No edit that is known to be safe would lower the peak of {size(recorded_peak)}
          {plan.recorded_vram !== null && ` in RAM, or of ${size(plan.recorded_vram)} in VRAM`}.
        </p>
      ) : isOnlyForVram(plan) ? null : (
        <p class="mw-headline">
          {edits.length === 1 ? "One edit" : `${edits.length} edits together`} should lower the {peak("peak")}{" "}
          {expected === size(expected_peak) ? (
            <>
              from <b>{size(recorded_peak)}</b> to about <b>{expected}</b>.
            </>
          ) : (
            <>
              of <b>{size(recorded_peak)}</b>. Expect about <b>{expected}</b>, since the allocator may keep
              freed memory.
            </>
          )}
        </p>
      )}
      {lowersVram(plan) && (
        <p class="mw-headline">
          The {peak("VRAM peak")} should fall from <b>{size(plan.recorded_vram)}</b> to about{" "}
          <b>{size(plan.expected_vram)}</b>.
        </p>
      )}
    </>
  );
}

function Curve({ store, plan, applied, pointed }: PlanProps & { pointed: PlannedEdit | null }) {
  const chosen = applied ?? [];
  const isNew = pointed !== null && plan.edits.includes(pointed) && !chosen.includes(pointed);
  const drawings: [string, readonly PlannedEdit[]][] = [
    [chosen.length > 0 ? "with this edit too" : "with this edit", isNew ? [...chosen, pointed] : []],
    ["as applied", chosen],
    ["with every edit", plan.edits],
  ];
  for (const [caption, edits] of drawings) {
    const expected = edits.length > 0 ? store.planning.cellPeaksWith(edits) : null;
    if (expected) return <PlanCurve plan={plan} expected={expected} caption={caption} />;
  }
  return null;
}

function Actions({ store, plan, applied }: PlanProps) {
  const { planning } = store;
  if (applied === null) {
    const notice = {
      title: "A cell has been edited since",
      text: "This plan may no longer fit the notebook, so it can't be applied.",
      action: store.canAct ? { label: "Plan again", run: () => void planning.refresh() } : undefined,
    };
    return <NoticeBox notice={notice} alone={false} />;
  }
  const exact = plan.edits.filter((edit) => edit.exact && !applied.includes(edit));
  if (exact.length === 0) return null;
  const [now, then] = [planning.peakWith(applied), planning.peakWith([...applied, ...exact])];
  const isSure = !plan.is_rough && plan.may_stay === 0;
  const hasOthers = plan.edits.some((edit) => !edit.exact && !applied.includes(edit));
  return (
    <div class="mw-fixes" data-item="plan">
      <button class="mw-button mw-primary" onClick={once(() => planning.apply(exact))}>
        Apply all{" "}
        {isSure && now !== null && then !== null && size(then) !== size(now) && <b>{change(then - now)}</b>}
      </button>
      <span class="mw-note">
        Takes {hasOthers && "only "}the{" "}
        {exact.length === 1 ? "one exact edit" : `${exact.length} exact edits`}
        {then !== null && !isOnlyForVram(plan) && `, for a peak of about ${expectedSize(plan, then)}`}. It
        runs nothing.
      </span>
    </div>
  );
}

function Edit({ store, plan, applied, edit }: PlanProps & { edit: PlannedEdit }) {
  const { planning } = store;
  const isApplied = applied?.includes(edit) ?? false;
  const canUndo = planning.review?.edits.some(({ id, canUndoAlone }) => canUndoAlone && id === idOf(edit));
  const look = plan.edits.length === 1 && !edit.exact ? "mw-button mw-primary" : "mw-button";
  return (
    <>
      <span class="mw-edit-number" title={isApplied ? "Applied" : undefined}>
        {isApplied ? <Icon name="done" /> : plan.edits.indexOf(edit) + 1}
      </span>
      <div class="mw-stack">
        <p>{edit.summary}</p>
        <p class="mw-edit-safety">
          <span class={edit.exact ? "mw-tag" : "mw-tag mw-inexact"}>{edit.safety}</span>
          {edit.caution}
        </p>
        {edit.changes.map((each) => (
          <Diff key={each.label} store={store} change={each} />
        ))}
        <div class="mw-fixes">
          {planning.canApply && applied && !isApplied && (
            <button class={look} onClick={once(() => planning.apply([edit]))}>
              Apply this edit
            </button>
          )}
          {isApplied && canUndo && (
            <button class="mw-button" onClick={once(() => planning.undo(idOf(edit)))}>
              Take it back
            </button>
          )}
          <span class="mw-note">{isApplied ? "Applied" : expectation(store, plan, applied ?? [], edit)}</span>
        </div>
      </div>
    </>
  );
}

/** What the edit would do beside those that are applied, if the kernel has made that forecast. */
function expectation(
  { planning }: Store,
  plan: PlanRecord,
  applied: readonly PlannedEdit[],
  edit: PlannedEdit,
): string {
  const peak = planning.peakWith([...applied, edit]);
  const vram = planning.vramWith([...applied, edit]);
  if (vram !== null && size(vram) !== size(planning.vramWith(applied))) return `VRAM peak ≈ ${size(vram)}`;
  if (peak === null) return "";
  return size(peak) === size(planning.peakWith(applied))
    ? "Helps only with other edits"
    : `Peak ≈ ${expectedSize(plan, peak)}`;
}

const LINE_CLASSES: Record<string, string> = { "+": "mw-added", "-": "mw-removed" };

function Diff({ store, change }: { store: Store; change: CellChange }) {
  const [noClipboard, setNoClipboard] = useState(false);
  return (
    <div class="mw-diff">
      <div class="mw-code-actions">
        <CellLink store={store} cell={change}>
          {change.label}
        </CellLink>
        {!store.planning.canApply && (
          <CopyButton
            text={change.new_source}
            label="Copy the new cell"
            select={() => setNoClipboard(true)}
          />
        )}
      </div>
      <pre>
        {change.diff.split("\n").map((line) => (
          <div class={LINE_CLASSES[line.charAt(0)]}>
            <span>{line.charAt(0)}</span>
            <span>{line.slice(1)}</span>
          </div>
        ))}
      </pre>
      {noClipboard && <Code code={change.new_source} />}
    </div>
  );
}
