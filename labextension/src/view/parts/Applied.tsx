import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

import { counted } from "../format";
import type { AppliedEdit, Difference, NamedCell, Review } from "../host";
import { expectedSize } from "../planning";
import type { Store } from "../store";
import { CellLink, Code, Icon, once } from "./basics";

const FIRST_CELLS = 3;
const [LINE_WIDTH, LEAD] = [160, 40];

/** The edits that are in the notebook, what the run since has shown of them, and Undo. */
export function Applied({ store, listsEdits }: { store: Store; listsEdits: boolean }) {
  const { planning } = store;
  const { review, applied, plan } = planning;
  const [showsAll, setShowsAll] = useState(false);
  const heading = useRef<HTMLElement>(null);
  const hasVerdict = review !== null && review.hasRun && !review.isRunning;
  // The last click may have been far down the plan. A widget must not scroll its notebook.
  useEffect(() => {
    if (hasVerdict && store.host.isPanel) heading.current?.scrollIntoView({ block: "nearest" });
  }, [store, hasVerdict]);
  if (!review) return null;
  const { edits, failure, changed, hasRun } = review;
  const sources = store.host.notebook?.()?.sources;
  const isAlarming = failure !== null || changed.length > 0;
  const isWhole = hasVerdict && review.notRerun === 0;
  const peak = !hasRun && applied?.length === edits.length ? planning.peakWith(applied) : null;
  return (
    <section class={isAlarming ? "mw-applied mw-alarming" : "mw-applied"} aria-label="Applied edits">
      <div class="mw-stack" role="status">
        <header ref={heading}>
          {(isAlarming || (isWhole && review.unchanged > 0)) && (
            <Icon name={isAlarming ? "warning" : "done"} />
          )}
          <strong>{verdict(review)}</strong>
        </header>
        <p class="mw-note">
          {plan && peak !== null && `Expect a peak of about ${expectedSize(plan, peak)}. `}
          {extent(review)}
        </p>
      </div>
      <div class="mw-fixes" data-item="plan">
        {offersRestart(review) && (
          <button class="mw-button mw-primary" onClick={once(() => sources?.restartAndRunAll())}>
            Restart and Run All
          </button>
        )}
        {edits.some(({ isStuck }) => !isStuck) && (
          <button class="mw-button" onClick={once(() => planning.undo())}>
            Undo
          </button>
        )}
        {(hasVerdict || edits.some(({ isStuck }) => isStuck)) && (
          <button class="mw-button" onClick={once(() => sources?.applied.keep())}>
            {edits.length === 1 ? "Keep the edit" : "Keep the edits"}
          </button>
        )}
      </div>
      {failure && (
        <CellBox store={store} cell={failure}>
          <div class="mw-removed">
            <span>error</span>
            <span>{excerpt(failure.error, 0)}</span>
          </div>
        </CellBox>
      )}
      {changed.slice(0, showsAll ? undefined : FIRST_CELLS).map((cell) => (
        <CellBox key={cell.cell_id} store={store} cell={cell}>
          <Lines before={cell.before} after={cell.after} />
        </CellBox>
      ))}
      {!showsAll && changed.length > FIRST_CELLS && (
        <button class="mw-link" onClick={() => setShowsAll(true)}>
          Show {changed.length - FIRST_CELLS} more
        </button>
      )}
      {listsEdits && (
        <ul>
          {edits.map((edit) => (
            <Row key={edit.id} store={store} edit={edit} isOnly={edits.length === 1} />
          ))}
        </ul>
      )}
    </section>
  );
}

export function offersRestart({ isRunning, hasRun, notRerun, failure }: Review): boolean {
  return !isRunning && !failure && (!hasRun || notRerun > 0);
}

function verdict({ edits, failure, changed, unchanged, notRerun, isRunning, hasRun }: Review): string {
  if (failure) return "The run stopped at an error";
  if (changed.length > 0) return `The output of ${counted(changed.length, "cell")} changed`;
  if (isRunning || !hasRun) return `${counted(edits.length, "edit")} applied`;
  if (unchanged === 0) return notRerun > 0 ? "No output to compare yet" : "There was no output to compare";
  return notRerun > 0 ? "No output has changed so far" : "No output changed";
}

/** Says how far the verdict reaches. */
function extent({ failure, changed, unchanged, notRerun, notCompared, isRunning, hasRun }: Review): string {
  if (isRunning) return "Each cell's output is compared as it finishes.";
  if (!hasRun) return "Run all cells to see if any output changes.";
  const have = (count: number): string => `${counted(count, "cell")} ${count === 1 ? "has" : "have"}`;
  const sentences = [
    failure && !failure.isNew && "It had the same error before the edits.",
    failure && changed.length > 0 && `The output of ${counted(changed.length, "other cell")} changed.`,
    unchanged > 0 && `${have(unchanged)} the same output as before.`,
    notRerun > 0 && `${have(notRerun)} not run again.`,
    notCompared > 0 && `${have(notCompared)} no earlier output to compare with.`,
    changed.length > 0 && "Unseeded code also differs without edits.",
  ];
  return sentences.filter(Boolean).join(" ");
}

function CellBox(props: { store: Store; cell: NamedCell; children: ComponentChildren }) {
  return (
    <div class="mw-diff">
      <div class="mw-code-actions">
        <CellLink store={props.store} cell={props.cell}>
          {props.cell.label}
        </CellLink>
      </div>
      <pre>{props.children}</pre>
    </div>
  );
}

function Lines({ before, after }: Difference) {
  if (before === after) return <p>{before} differs.</p>;
  let common = 0;
  while (before && before[common] === after?.[common]) common++;
  const row = (look: string, label: string, line: string | null) => (
    <div class={look}>
      <span>{label}</span>
      {line === null ? <i>no such line</i> : <span>{excerpt(line, common)}</span>}
    </div>
  );
  return (
    <>
      {row("mw-removed", "before", before)}
      {row("mw-added", "after", after)}
    </>
  );
}

/** Cuts a long line down to the part around a position. */
function excerpt(line: string, position: number): string {
  const start = position > LINE_WIDTH - LEAD ? position - LEAD : 0;
  const end = start + LINE_WIDTH;
  return (start > 0 ? "…" : "") + line.slice(start, end) + (end < line.length ? "…" : "");
}

function Row({ store, edit, isOnly }: { store: Store; edit: AppliedEdit; isOnly: boolean }) {
  return (
    <li>
      <span>{edit.summary}</span>
      {edit.canUndoAlone && !isOnly && (
        <button class="mw-link" onClick={once(() => store.planning.undo(edit.id))}>
          Take it back
        </button>
      )}
      {edit.isStuck && (
        <div class="mw-stack">
          <p class="mw-note">You have changed its lines since, so Undo leaves it. Before the edit:</p>
          {edit.changes.map(({ cellId, before }) => (
            <Code key={cellId} code={before} />
          ))}
        </div>
      )}
    </li>
  );
}
