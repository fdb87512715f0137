"""What each statement kept. This is all of the account that a trivial cell pays for."""

from __future__ import annotations

import sys
from collections import deque
from typing import NamedTuple

from jupyter_memwatch import clock
from jupyter_memwatch.probes.malloc import Malloc, read_malloc
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.statements import Statement, analyse, root_name

_NOISE = 2**18
_SLOW = 0.003  # seconds; a statement this long may have filled memory that malloc had spare
_VERY_SLOW = 0.02  # and one this long may have replaced an object with another of the same size
_MALLOC_SHARE = 0.005  # of a statement's time, for asking malloc
_CHEAP = 50e-6  # seconds
_MAX_PENDING = 64


class Move(NamedTuple):
    """A statement that changed the memory in use."""

    source: str
    reads: set[str]
    binds: set[str]
    kept: int  # negative if it freed
    new_modules: int

    @property
    def is_import(self) -> bool:
        return self.source.startswith(("import ", "from "))


class _Note(NamedTuple):
    """A move before its statement has been analysed, which can wait for a scan."""

    source: Source
    line: int
    kept: int
    new_modules: int


class Moves:
    def __init__(self) -> None:
        self.pending: deque[_Note] = deque(maxlen=_MAX_PENDING)  # since the account was last settled
        self.largest_in_cell = 0
        self._source = Source("")
        self._began: tuple[int, int, int, float] | None = None
        self._malloc: Malloc | None = None
        self._malloc_cost = 0.0

    def begin_cell(self, source: Source) -> None:
        self._source, self.largest_in_cell = source, 0

    def begin_statement(self, line: int, firm: int) -> None:
        self._began = line, firm, len(sys.modules), clock.monotonic()

    def end_statement(self, firm: int) -> None:
        if self._began is None:
            return
        (line, firm_before, modules, started), self._began = self._began, None
        seconds, kept = clock.monotonic() - started, firm - firm_before
        if abs(kept) >= _NOISE or seconds >= _SLOW:
            kept = self._in_use(kept, seconds)
            self.largest_in_cell = max(self.largest_in_cell, abs(kept))
            if abs(kept) >= _NOISE or seconds >= _VERY_SLOW:
                self.pending.append(_Note(self._source, line, kept, len(sys.modules) - modules))

    def take(self) -> list[Move]:
        moves = self._analysed(list(self.pending))
        self.pending.clear()
        return moves

    def of_latest_cell(self, *, least: int) -> list[Move]:
        return self._analysed(
            [one for one in self.pending if one.source is self._source and one.kept >= least]
        )

    def _analysed(self, notes: list[_Note]) -> list[Move]:
        analysed = {source: analyse(source) for source in {note.source for note in notes}}
        return [move for note in notes if (move := _move(note, analysed[note.source]))]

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


def _move(note: _Note, statements: list[Statement]) -> Move | None:
    source, line = note.source, note.line
    # A `with` block or a cell magic runs as one statement, and is analysed as several.
    node = next((one for one in source.statements if source.typed_line(one.lineno) == line), None)
    last = source.typed_line(node.end_lineno or 0) if node else line
    parts = [one for one in statements if line <= one.line <= last] or statements
    if not parts:
        return None
    return Move(
        source=" ".join(part.excerpt for part in parts),
        reads={name for part in parts for name in part.reads},
        binds={root_name(path) for part in parts for path in part.binds},
        kept=note.kept,
        new_modules=note.new_modules,
    )
