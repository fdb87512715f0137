"""What each step kept, and which names it used."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from jupyter_memwatch import clock
from jupyter_memwatch.peaks.step_log import NOISE
from jupyter_memwatch.peaks.steps import Step
from jupyter_memwatch.probes.malloc import Malloc, read_malloc
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.statements import NameUse, root_name

_SLOW = 0.02  # seconds; a statement this long may have replaced an object with another of the same size
_MALLOC_SHARE = 0.005  # of a statement's time, for asking malloc
_CHEAP = 50e-6  # seconds
_MAX_PENDING = 64


class Move(NamedTuple):
    """A statement that changed the memory in use."""

    cell: Source
    source: str
    reads: set[str]
    binds: set[str]
    kept: int  # negative if it freed
    new_modules: int

    @property
    def is_import(self) -> bool:
        return self.source.startswith(("import ", "from "))


class Moves:
    def __init__(self) -> None:
        self.pending: deque[Move] = deque(maxlen=_MAX_PENDING)  # since the account was last settled
        self.largest_in_cell = 0
        self._source = Source("")
        self._statements: Sequence[NameUse] = ()
        self._modules = 0  # how many had been imported when the last step ended
        self._malloc: Malloc | None = None
        self._malloc_cost = 0.0

    def begin_cell(self, source: Source, statements: Sequence[NameUse]) -> None:
        self._source, self._statements = source, statements
        self.largest_in_cell, self._modules = 0, len(sys.modules)

    def add(self, step: Step, rise: int) -> None:
        """Add a step of the running cell. `rise` leaves out the pages of files."""
        kept = self._in_use(rise, step.seconds)
        modules, self._modules = self._modules, len(sys.modules)
        self.largest_in_cell = max(self.largest_in_cell, abs(kept))
        if (abs(kept) >= NOISE or step.seconds >= _SLOW) and (parts := self._parts(step.line)):
            source = " ".join(part.excerpt for part in parts)
            reads = {name for part in parts for name in part.reads}
            binds = {root_name(path) for part in parts for path in part.binds}
            self.pending.append(Move(self._source, source, reads, binds, kept, self._modules - modules))

    def take(self) -> list[Move]:
        moves = list(self.pending)
        self.pending.clear()
        return moves

    def of_latest_cell(self, *, least: int) -> list[Move]:
        return [move for move in self.pending if move.cell is self._source and move.kept >= least]

    def mark_malloc(self) -> None:
        """Count malloc's blocks from now. It walks the free ones to answer, so the time is noted."""
        started = clock.thread_time()
        self._malloc = read_malloc()
        self._malloc_cost = clock.thread_time() - started

    def _in_use(self, rise: int, seconds: float) -> int:
        """The resident size doesn't fall when malloc keeps a block, or rise when it reuses one."""
        before, self._malloc = self._malloc, None
        if self._malloc_cost <= max(_CHEAP, seconds * _MALLOC_SHARE):
            self.mark_malloc()
        if before is None or (after := self._malloc) is None:
            return rise
        if after.free >= before.free:
            return rise - (after.free - before.free)
        # A reused block may have had its pages back or not, so it must not count twice.
        allocated = after.in_use + after.mapped - before.in_use - before.mapped
        return max(rise, min(allocated, rise + before.free - after.free))

    def _parts(self, line: int) -> Sequence[NameUse]:
        """A `with` block or a cell magic runs as one statement, and is analysed as several."""
        source = self._source
        node = next((one for one in source.statements if source.typed_line(one.lineno) == line), None)
        last = source.typed_line(node.end_lineno or 0) if node else line
        return [one for one in self._statements if line <= one.line <= last] or self._statements
