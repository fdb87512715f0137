"""The runs of the notebook's cells in this kernel, each with its steps."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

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
    # A function's lines carry the count of whichever run defined it.
    earlier_counts: tuple[int | None, ...] = ()


class Change(NamedTuple):
    """What a statement or a fix left behind. It is kept after the run that made it is forgotten."""

    at: float
    size: int
    execution_count: int | None  # None for a fix


class History:
    def __init__(self) -> None:
        self.latest: dict[str, CellRun] = {}  # by cell id or source, in the order of the cells' first runs
        self.changes: deque[Change] = deque(maxlen=_MAX_CHANGES)
        self.running = CellRun("", None, None)

    def begin_cell(self, source: str, execution_count: int | None, cell_id: str | None) -> None:
        self.running = run = CellRun(source, execution_count, cell_id)
        if execution_count is None:
            return
        last = self.latest.get(cell_id or source)
        if last and last.source == source:
            run.first = last.first or (None if last.failed else last)
            run.earlier_counts = (last.execution_count, *last.earlier_counts[:_MAX_COUNTS])
        self.latest[cell_id or source] = run
        if len(self.latest) > _MAX_CELLS:
            del self.latest[next(iter(self.latest))]

    def add(self, step: Step) -> None:
        """Add a step of the running cell, or replace its last one with a later view of it."""
        steps = self.running.steps
        if steps and steps[-1].started_at == step.started_at:
            steps.pop()
        else:
            self.changes.append(Change(step.started_at, step.ram.end - step.ram.start, step.execution_count))
        if len(steps) == _MAX_STEPS:
            steps.remove(min(steps, key=lambda one: one.rise))
        steps.append(step)
