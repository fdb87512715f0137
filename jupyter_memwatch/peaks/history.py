"""The runs of the notebook's cells in this kernel, each with its steps."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from jupyter_memwatch import clock
from jupyter_memwatch.peaks.steps import Step

_MAX_CELLS, _MAX_CHANGES = 1000, 5000
_MAX_STEPS, _MAX_COUNTS = 200, 20  # of one cell


@dataclass(eq=False)
class CellRun:
    source: str
    execution_count: int | None
    cell_id: str | None
    steps: list[Step] = field(default_factory=list)
    failed: bool = False
    first: CellRun | None = None  # of this same source, if that was an earlier run and finished
    # Of all the runs of this source, since a function's lines carry the count of the one that defined it.
    counts: deque[int] = field(default_factory=lambda: deque(maxlen=_MAX_COUNTS))


class Change(NamedTuple):
    """What a statement or a fix added to the variables. It is kept after its run is forgotten."""

    at: float
    size: int
    execution_count: int | None  # None for a fix


class History:
    def __init__(self) -> None:
        self.latest: dict[str, CellRun] = {}  # by cell id or source, in the order of the cells' first runs
        self.changes: deque[Change] = deque(maxlen=_MAX_CHANGES)
        self.running = CellRun("", None, None)
        self._held: int | None = None  # by the variables, at the last survey

    def begin_cell(self, source: str, execution_count: int | None, cell_id: str | None) -> None:
        self.running = run = CellRun(source, execution_count, cell_id)
        if execution_count is None:
            return
        last = self.latest.get(cell_id or source)
        if last and last.source == source:
            run.first = last.first or (None if last.failed else last)
            run.counts = last.counts
        run.counts.append(execution_count)
        self.latest[cell_id or source] = run
        if len(self.latest) > _MAX_CELLS:
            del self.latest[next(iter(self.latest))]

    def add_fix(self, size: int) -> None:
        """Record a click, which Run All would not repeat."""
        self.changes.append(Change(clock.now(), size, None))
        self._held = self._held and max(0, self._held + size)

    def add(self, step: Step) -> None:
        """Add a step of the running cell, or replace its last one with a later view of it."""
        steps = self.running.steps
        if steps and steps[-1].started_at == step.started_at:
            steps.pop()
        size = 0
        if step.heap:
            held = step.heap.bytes + sum(holding.gpu_bytes for holding in step.heap.holdings)
            size = held - (self._held or 0)
            if self._held is None:  # the variables may be from before watching began
                size = min(size, sum(span.end - span.start for span in step.spans.values()))
            self._held = held
        self.changes.append(Change(step.started_at, size, step.execution_count))
        if len(steps) == _MAX_STEPS:
            steps.remove(min(steps, key=lambda one: one.most_rise))
        steps.append(step)
