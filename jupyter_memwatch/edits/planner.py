"""Records what the plan needs about each top-level statement, and makes the plan on request."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from jupyter_memwatch import clock, libraries, privacy
from jupyter_memwatch.cells.source import Source
from jupyter_memwatch.codec import dumps
from jupyter_memwatch.edits.script import ONLY_OUR_MAGICS, CodeCell
from jupyter_memwatch.edits.steps import LARGE, Heap, Step, frames_of, with_workers
from jupyter_memwatch.edits.survey import Surveyor
from jupyter_memwatch.edits.values import ValueReader
from jupyter_memwatch.fixes.base import ROOM_FOR_NUMPY, ROOM_TO_WALK, address_space
from jupyter_memwatch.heap.nodes import AFTER_CELL, ON_DEMAND
from jupyter_memwatch.heap.pages import knows_residency
from jupyter_memwatch.heap.scan import Namespace
from jupyter_memwatch.heap.walk import walk
from jupyter_memwatch.messages import NotebookCell, Plan, Update
from jupyter_memwatch.model import PeakAt, Span
from jupyter_memwatch.unpatched import os

_MAX_CELLS, _MAX_STEPS = 1000, 200  # the steps are those of one cell
_ARRAYS = 12  # stand for a longer list; each tensor has a graph to walk
_NEWEST = 2000  # variables that a survey looks at, beside those that the cell names
_LONG = 0.05  # seconds; such a statement is recorded even if the kernel did not grow
_WALK_SHARE = 0.05  # of the statement's own time
_UNKNOWN = "Only the cells that have run are known here. A later one may still need a deleted name."
_UNSAVED = (
    "The saved notebook differs from what has run, so the cells are taken in the order in which they ran."
)
_WORD = re.compile(r"[^\W\d]\w*")


@dataclass
class _Execution:
    source: str
    execution_count: int | None
    cell_id: str | None
    steps: list[Step] = field(default_factory=list)
    failed: bool = False

    @property
    def code_cell(self) -> CodeCell:
        may_stop = self.failed and not any(step.ran_out for step in self.steps)
        return CodeCell(
            self.source, f"cell {self.execution_count}", self.cell_id, self.execution_count, may_stop
        )


class Planner:
    """Only a statement that moved memory or took long costs more than a comparison."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._executions: dict[str, _Execution] = {}  # each cell's latest, in the order of their first
        self._cell = _Execution("", None, None)
        self._line, self._ordinal, self._started_at = 0, 0, 0.0
        self._span = Span(0, 0, 0)  # of the statement that ended last
        self._surveyed_at = 0  # the resident size then
        self._largest_rise = 0
        self._surveyor = Surveyor()
        self._log: int | None = None
        self._surveys = True
        self._is_running = False  # a statement, and there is a log

    def log_to(self, path: str, *, surveys: bool = True) -> None:
        """Record every statement of a trial in a file that outlives the kernel. Only slim needs surveys."""
        self._surveys = surveys
        self._log = os.open(path, os.O_WRONLY | os.O_APPEND)

    def begin_cell(self, source: Source, execution_count: int | None, cell_id: str | None) -> None:
        self._cell, self._line = _Execution(source.text, execution_count, cell_id), 0
        if execution_count is not None:
            self._executions[cell_id or source.text] = self._cell
            if len(self._executions) > _MAX_CELLS:
                del self._executions[next(iter(self._executions))]

    def begin_statement(self, line: int) -> None:
        self._ordinal = self._ordinal + 1 if line == self._line else 0
        self._line, self._started_at = line, clock.now()
        if self._log is not None:
            self._is_running = True
            self.see_peak(None)

    def see_peak(self, peak: PeakAt | None) -> None:
        """Logs the running statement as the one that ran out, until it ends. Any thread may call it."""
        if self._is_running:
            start = peak.start if peak else self._span.end
            self._write(
                replace(self._step(Span(start, start, peak.top if peak else start), peak), ran_out=True)
            )

    def end_statement(self, span: Span, peak: PeakAt | None) -> None:
        self._span, self._is_running = span, False
        has_moved = abs(span.end - self._surveyed_at) >= LARGE or span.peak - span.start >= LARGE
        if not has_moved and self._log is None and clock.now() - self._started_at < _LONG:
            return
        self._largest_rise = max(self._largest_rise, span.peak - span.start)
        step = self._step(span, peak)
        self._write(step)  # the survey may be what tips the kernel over
        # New data can fill memory that an allocator kept from an earlier rise, and then nothing moves.
        may_reuse = self._largest_rise >= 8 * LARGE and step.seconds >= _LONG
        if self._surveys and (has_moved or may_reuse or (self._log is not None and step.seconds > 0.001)):
            step = replace(step, heap=self._survey(step.seconds))
            self._surveyed_at = span.end
        self._keep(step)

    def end_cell(self, error: BaseException | None, peak: PeakAt | None) -> None:
        """`peak` is the place that raised the error."""
        self._cell.failed = error is not None
        shortage = libraries.shortage_in(error) if error is not None else None
        if shortage and shortage.where != "vram":
            self._keep(replace(self._step(self._span, peak), ran_out=True))

    def plan(self, cells: Sequence[NotebookCell] | None, history: Update, *, is_live: bool = False) -> Plan:
        """`cells` are the notebook's, if they are known. Unless `is_live`, they may be from an old save."""
        from jupyter_memwatch.edits.plan import make_plan

        known = [self._as_it_ran(cell, number) for number, cell in enumerate(cells or (), 1)]
        for cell in (*known, *self._in_order_of_running()):
            privacy.learn(cell.source)
        notes = []
        counts = [cell.execution_count for cell in known if cell.execution_count is not None]
        unplaced = (one for one in self._executions.values() if one.execution_count not in counts)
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
            step for one in self._executions.values() if one.execution_count in counts for step in one.steps
        ]
        findings = history.state.findings if history.state else ()
        plan = make_plan(known, with_workers(steps, history.samples), findings, notes)
        return replace(plan, is_rough=not knows_residency())

    def _as_it_ran(self, cell: NotebookCell, number: int) -> CodeCell:
        ran = self._executions.get(cell.cell_id) or self._executions.get(cell.source)
        if ran and ran.source.rstrip() == cell.source.rstrip():
            return replace(ran.code_cell, cell_id=cell.cell_id, source=cell.source)
        return CodeCell(cell.source, f"code cell {number} from the top", cell.cell_id)

    def _in_order_of_running(self) -> list[CodeCell]:
        # Cells from before watching began may have defined functions, which use names at any time.
        first = min((one.execution_count or 1 for one in self._executions.values()), default=1)
        inputs = self._namespace.inputs()
        earlier = [
            CodeCell(text, f"cell {count}", is_fixed=True) for count, text in enumerate(inputs[1:first], 1)
        ]
        return [*earlier, *(one.code_cell for one in self._executions.values())]

    def _step(self, span: Span, peak: PeakAt | None) -> Step:
        return Step(
            execution_count=self._cell.execution_count,
            line=self._line,
            ordinal=self._ordinal,
            started_at=self._started_at,
            seconds=clock.now() - self._started_at,
            ram=span,
            frames=frames_of(peak) if peak else (),
            call=peak.call if peak else None,
        )

    def _survey(self, seconds: float) -> Heap | None:
        if (room := address_space()) < ROOM_TO_WALK:
            return None
        in_depth = self._log is not None
        budget = min(max(AFTER_CELL.seconds, seconds * _WALK_SHARE), ON_DEMAND.seconds)
        effort = replace(AFTER_CELL, seconds=ON_DEMAND.seconds if in_depth else budget, arrays=_ARRAYS)
        named = dict.fromkeys(_WORD.findall(self._cell.source[:20_000]))
        roots = self._namespace.roots([*named, *self._surveyor.latest.values], newest=_NEWEST)
        with walk(roots, effort, libraries.adapter_for) as graph:
            reader = ValueReader(1.0 if in_depth else 2 * budget, in_full=in_depth)
            return self._surveyor.survey(
                graph, self._namespace.variables, reader if room >= ROOM_FOR_NUMPY else None
            )

    def _keep(self, step: Step) -> None:
        steps = self._cell.steps
        if steps and steps[-1].started_at == step.started_at:
            steps.pop()
        if len(steps) == _MAX_STEPS:
            steps.remove(min(steps, key=lambda one: one.rise))
        steps.append(step)
        self._write(step)

    def _write(self, step: Step) -> None:
        if self._log is not None:
            os.write(self._log, f"{dumps(step)}\n".encode())
