"""Lines up the notebook's cells with the runs that this kernel has seen."""

from __future__ import annotations

import linecache
import textwrap
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import repeat

from jupyter_memwatch import privacy
from jupyter_memwatch.heap.pages import knows_residency
from jupyter_memwatch.messages import NotebookCell, Plan, Update
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.peaks.history import CellRun, History
from jupyter_memwatch.peaks.steps import Step, with_workers
from jupyter_memwatch.plan.make import make_plan
from jupyter_memwatch.plan.whole_run import Misfit, whole_run
from jupyter_memwatch.source.cell import ONLY_OUR_MAGICS
from jupyter_memwatch.source.later import LaterCells
from jupyter_memwatch.source.script import CodeCell, Script

_MAX_EARLIER = 300  # cells from before watching began
_UNKNOWN = "Only the cells that have run are known here. A later one may still need a deleted name."
_UNSAVED = (
    "The saved notebook differs from what has run, so the cells are taken in the order in which they ran."
)
_NOT_RUN = "The figures leave out the cells that have not run as they now read."
_RUN_ALL = "so the record no longer fits the notebook. Restart the kernel and Run All for a true plan."

Pair = tuple[CodeCell, CellRun | None]  # a cell, and its latest run if it still reads the same


class Planner:
    def __init__(self, history: History, later: LaterCells, inputs: Callable[[], list[str]]) -> None:
        self.history, self.later, self._inputs = history, later, inputs

    def plan(self, update: Update, live_cells: Sequence[NotebookCell] = ()) -> Plan:
        """Make the plan for a view's cells, or else for the saved notebook."""
        pairs, notes = self._lined_up(live_cells)
        try:
            runs = whole_run(self.history, [cell for cell, _ in pairs], [run for _, run in pairs])
        except Misfit as misfit:
            return Plan(recorded_peak=0, expected_peak=0, notes=(f"{misfit}, {_RUN_ALL}",))
        cells = [_as_it_ran(cell, run) for (cell, _), run in zip(pairs, runs, strict=True)]
        for cell in cells:
            privacy.learn(cell.source)
        if not all(
            one.execution_count or one.is_fixed or ONLY_OUR_MAGICS.fullmatch(one.source) for one in cells
        ):
            notes.append(_NOT_RUN)
        steps = with_workers((step for run in runs if run for step in run.steps), update.samples)
        findings, is_whole = (
            update.state.findings if update.state else (),
            bool(live_cells) or self.later.cells() is not None,
        )
        plan = make_plan(Evidence(Script(cells), steps), findings, notes, is_whole=is_whole)
        return replace(plan, is_rough=not knows_residency())

    def fits(self) -> bool:
        """Tell whether the record still fits the notebook, so that there can be a plan."""
        pairs = self._lined_up(())[0]
        with suppress(Misfit):
            whole_run(self.history, [cell for cell, _ in pairs], [run for _, run in pairs])
            return True
        return False

    def evidence_for(self, step: Step) -> Evidence:
        """Return the evidence for a card about a step of the running cell."""
        lines = step.peak_at.callers if step.peak_at else ()
        if lines and (file := lines[-1].file):  # it is shown and never edited, so it is read by itself
            cell = CodeCell("".join(linecache.getlines(file)), file.rpartition("/")[2], aliases=(file, None))
            step = replace(step, execution_count=None, line=lines[-1].line, heap=None)
            return Evidence(Script([cell]), [step])
        return self.evidence_with([line.execution_count for line in lines])

    def evidence_with(
        self, counts: Collection[int | None], pick: Callable[[list[str]], set[str]] = set
    ) -> Evidence:
        """Return the evidence of each cell's latest run, and of the cells that ran with these counts.

        `pick` chooses which of the other cells' sources are read, since each one takes time.
        """
        pairs, inputs, running = self._lined_up(())[0], self._inputs(), self.history.running
        if all(run is not running for _, run in pairs):
            pairs.append((CodeCell(running.source, "this cell", aliases=(running.execution_count,)), running))
        cells = [_as_it_ran(cell, run) for cell, run in pairs]
        known = {count for cell in cells for count in (cell.execution_count, *cell.aliases)}
        for count in sorted(count for count in {*counts} - known if count and count < len(inputs)):
            # It ran before watching began, or has been edited since.
            same = (at for at, one in enumerate(cells) if one.source == inputs[count])
            at = next((at for at in same if not cells[at].execution_count), len(cells))
            cells[at : at + 1] = [CodeCell(inputs[count], f"cell {count}", execution_count=count)]
        picked = pick([one.source for one in cells])
        asked = {*counts}
        wanted = (one for one in cells if one.source in picked or {one.execution_count, *one.aliases} & asked)
        # A card only shows its edits, so any cell whose place is known can take one.
        dedented = (replace(one, source=textwrap.dedent(one.source)) for one in wanted)
        shown = [
            replace(one, is_fixed=one.is_fixed and not (one.execution_count or one.aliases))
            for one in dedented
        ]
        return Evidence(Script(shown), [step for _, run in pairs if run for step in run.steps])

    def _lined_up(self, live_cells: Sequence[NotebookCell]) -> tuple[list[Pair], list[str]]:
        """Return the cells in their order, and what a user should know about that order."""
        cells, latest = live_cells or self.later.cells() or (), self.history.latest
        pairs: list[Pair] = []
        for number, cell in enumerate(cells, 1):
            run = latest.get(cell.cell_id) or latest.get(cell.source)
            is_same = run and run.source.rstrip() == cell.source.rstrip()
            code = CodeCell(cell.source, f"code cell {number} from the top", cell.cell_id)
            pairs.append((code, run if is_same else None))
        unplaced = set(latest.values()).difference(run for _, run in pairs)
        if live_cells or (cells and all(ONLY_OUR_MAGICS.fullmatch(run.source) for run in unplaced)):
            return pairs, []
        # What has run is all that is sure. Cells from before watching began may have defined functions,
        # and any other cell may come later, and use what it names.
        inputs = self._inputs()
        first = min((run.execution_count or 1 for run in latest.values()), default=len(inputs))
        earlier = [
            CodeCell(inputs[count], f"cell {count}", execution_count=count, is_fixed=True)
            for count in range(1, min(first, len(inputs)))[-_MAX_EARLIER:]
        ]
        waiting = [replace(cell, is_fixed=True, may_stop=True) for cell, run in pairs if not run]
        ran = [(CodeCell(run.source, cell_id=run.cell_id), run) for run in latest.values()]
        in_order: list[Pair] = [*zip(earlier, repeat(None)), *ran, *zip(waiting, repeat(None))]
        return in_order, [_UNSAVED if cells else _UNKNOWN]


def _as_it_ran(cell: CodeCell, run: CellRun | None) -> CodeCell:
    if run is None or run.execution_count is None:
        return cell
    return replace(
        cell,
        label=f"cell {run.execution_count}" if run.execution_count > 0 else cell.label,
        execution_count=run.execution_count,
        aliases=tuple(run.counts),
        may_stop=run.failed and not any(step.ran_out for step in run.steps),
    )
