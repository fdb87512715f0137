"""Lines up the notebook's cells with the runs that this kernel has seen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from jupyter_memwatch import privacy
from jupyter_memwatch.heap.pages import knows_residency
from jupyter_memwatch.messages import NotebookCell, Plan, Update
from jupyter_memwatch.peaks.history import CellRun, History
from jupyter_memwatch.peaks.steps import with_workers
from jupyter_memwatch.source.script import ONLY_OUR_MAGICS, CodeCell

_UNKNOWN = "Only the cells that have run are known here. A later one may still need a deleted name."
_UNSAVED = (
    "The saved notebook differs from what has run, so the cells are taken in the order in which they ran."
)


class Planner:
    def __init__(self, history: History, inputs: Callable[[], list[str]]) -> None:
        self._history, self._inputs = history, inputs

    def plan(self, cells: Sequence[NotebookCell] | None, history: Update, *, is_live: bool = False) -> Plan:
        """`cells` are the notebook's, if they are known. Unless `is_live`, they may be from an old save."""
        from jupyter_memwatch.plan.make import make_plan

        known = [self._as_it_ran(cell, number) for number, cell in enumerate(cells or (), 1)]
        for cell in (*known, *self._in_order_of_running()):
            privacy.learn(cell.source)
        notes = []
        counts = [cell.execution_count for cell in known if cell.execution_count is not None]
        unplaced = (one for one in self._history.latest.values() if one.execution_count not in counts)
        if not is_live and not all(ONLY_OUR_MAGICS.fullmatch(one.source) for one in unplaced):
            # What has run is all that is sure. Any other cell may come later, and use what it names.
            waiting = (
                replace(cell, is_fixed=True, may_stop=True) for cell in known if not cell.execution_count
            )
            known = [*self._in_order_of_running(), *waiting]
            counts = [cell.execution_count for cell in known if cell.execution_count is not None]
            notes.append(_UNSAVED if cells else _UNKNOWN)
        if counts != sorted(counts):
            notes.append("The cells did not run from top to bottom. Restart and Run All for truer figures.")
        steps = [
            step
            for one in self._history.latest.values()
            if one.execution_count in counts
            for step in one.steps
        ]
        findings = history.state.findings if history.state else ()
        plan = make_plan(known, with_workers(steps, history.samples), findings, notes)
        return replace(plan, is_rough=not knows_residency())

    def _as_it_ran(self, cell: NotebookCell, number: int) -> CodeCell:
        ran = self._history.latest.get(cell.cell_id) or self._history.latest.get(cell.source)
        if ran and ran.source.rstrip() == cell.source.rstrip():
            return replace(_code_cell(ran), cell_id=cell.cell_id, source=cell.source)
        return CodeCell(cell.source, f"code cell {number} from the top", cell.cell_id)

    def _in_order_of_running(self) -> list[CodeCell]:
        # Cells from before watching began may have defined functions, which use names at any time.
        first = min((one.execution_count or 1 for one in self._history.latest.values()), default=1)
        inputs = self._inputs()
        earlier = [
            CodeCell(text, f"cell {count}", is_fixed=True) for count, text in enumerate(inputs[1:first], 1)
        ]
        return [*earlier, *(_code_cell(one) for one in self._history.latest.values())]


def _code_cell(run: CellRun) -> CodeCell:
    may_stop = run.failed and not any(step.ran_out for step in run.steps)
    return CodeCell(run.source, f"cell {run.execution_count}", run.cell_id, run.execution_count, may_stop)
