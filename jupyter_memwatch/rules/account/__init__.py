"""The account of the kernel's memory: variables, libraries, allocators, files, and what is unexplained.

A scan measures the variables that can be walked, and what malloc and Python have freed. The rest is
unseen. Whatever that has risen by since the last scan goes to the statements that kept memory in between,
and from each to its imports, its opaque objects or its library's pool. With none, it stays unexplained.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from jupyter_memwatch import clock
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.idle import Usage, read_usage
from jupyter_memwatch.heap.ownership import Tally
from jupyter_memwatch.heap.walk import MEASURED
from jupyter_memwatch.libraries import LIBRARIES
from jupyter_memwatch.libraries.arrow import read_arrow_pool
from jupyter_memwatch.libraries.base import has_own_pool
from jupyter_memwatch.model import Account
from jupyter_memwatch.probes.process import own_memory
from jupyter_memwatch.rules.account.estimates import Estimates, owners_of
from jupyter_memwatch.rules.account.moves import Move, Moves
from jupyter_memwatch.rules.reach import reach
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.rules.variables import Variables

Namespace = Mapping[str, Any]

_PER_MODULE = 150_000  # bytes; the large frameworks take about half of this for each module
_LEAST_ESTIMATE = 2**22  # less may be an error of the other figures
_SAMPLING_ERROR = 0.05
_QUICK, _SHARE_OF_CELL = 0.003, 0.01  # what reading the allocators may cost after a cell
_WORTH_A_WAIT = 2**24  # a statement that kept less, and bound no name, gets only `_QUICK`


class Accountant:
    def __init__(self) -> None:
        self.moves, self.estimates = Moves(), Estimates()
        self._walked = self._libraries = self._idle = self._pools = 0
        self._unexplained = 0
        self._pooled_data = self._freed_by_arrow = 0
        self._sizes: dict[str, int] = {}  # of the variables, when the account was last settled
        self._at_start: tuple[int, int] | None = (own_memory().firm, len(sys.modules))  # None once settled
        self._reading_cost = 0.0

    def reopen(self) -> None:
        """Cells may have run unwatched, so what they kept can only be judged as a whole."""
        self._at_start = own_memory().firm, len(sys.modules)
        self.moves.pending.clear()

    def account(self, rss: int) -> Account | None:
        """The last scan's figures, within the present size. Any rise since then is unexplained."""
        if self._at_start or (memory := own_memory()).overflow:  # which parts went to disk is not known
            return None
        file_backed = min(rss, memory.file or 0)
        variables = min(rss - file_backed, self._walked + self.estimates.total)
        libraries = min(rss - file_backed - variables, self._libraries)
        left = rss - file_backed - variables - libraries
        allocators = min(left, self._idle + self._pools)
        return Account(variables, libraries, allocators, file_backed, unexplained=left - allocators)

    def read(self, cell_seconds: float | None) -> Usage | None:
        """Read the allocators, unless the cell shouldn't wait. Call before the walk, which takes memory."""
        if cell_seconds is not None:
            is_news = any(move.binds or abs(move.kept) >= _WORTH_A_WAIT for move in self.moves.pending)
            allowed = max(_QUICK, cell_seconds * _SHARE_OF_CELL) if is_news or self._at_start else _QUICK
            if not (self.moves.pending or self._at_start) or self._reading_cost > allowed:
                return None
        started = clock.thread_time()
        usage = read_usage()
        self.moves.mark_malloc()
        self._reading_cost = clock.thread_time() - started
        return usage

    def settle(self, usage: Usage | None, scan: Scan, variables: Variables, namespace: Namespace) -> bool:
        """Return whether an estimate has changed, so that the variables must be sized again."""
        unread = {one.name for one in variables.listed} - scan.read_in_full
        self.estimates.forget_the_gone(graph := scan.heap.graph, unread)
        found, estimated = _all_found(scan), self.estimates.total
        pooled_data = sum(found.pooled.values()) - found.pooled[MEASURED]
        missed = min(self._walked, _missed(scan, variables, unread))
        # Each number or string that is shared was counted by two holders or more.
        self._walked = int(found.ram + found.shared / 2) - found.pooled[MEASURED] + missed
        if usage is None and self._has_filled_an_object(scan, namespace):
            usage = self.read(None)  # by the next scan, the object may have another name
        bound = (namespace.get(name) for move in self.moves.pending for name in move.binds)
        if usage is None or not (graph.has_first or all(map(graph.node_of, bound))):
            return False  # the statements wait for a scan that comes to what they made
        self._idle, moves = usage.idle + sum(one.idle_bytes() for one in LIBRARIES), self.moves.take()
        sizes = {one.name: one.bytes - one.mapped for one in variables.listed}
        kept = _less_what_was_walked(moves, sizes, self._sizes)
        if self._at_start:
            self._open(usage, found, since=sum(kept))
        change = self._left_over(usage) - self._unexplained
        if change >= 0:
            to_pool = min(change, max(0, self._pooled_data - pooled_data))
            self._pools += to_pool
            self._allot(change - to_pool, moves, kept, scan, namespace)
        elif not missed:
            self._take_back(-change, moves, usage, sizes)
        self._unexplained = max(0, self._left_over(usage))
        self._sizes, self._pooled_data = sizes, pooled_data
        return self.estimates.total != estimated

    def note_sizes(self, variables: Variables) -> None:
        """With the new estimates in them."""
        self._sizes = {one.name: one.bytes - one.mapped for one in variables.listed}

    def _has_filled_an_object(self, scan: Scan, namespace: Namespace) -> bool:
        moves = self.moves.of_latest_cell(least=scan.min_bytes)
        return any(owners_of(move, scan.heap.graph, namespace) for move in moves)

    def _left_over(self, usage: Usage) -> int:
        return usage.firm - self._walked - self._idle - self._libraries - self._pools - self.estimates.total

    def _open(self, usage: Usage, found: Tally, *, since: int) -> None:
        """What was there before watching began is the libraries', unless it is too much for them."""
        assert self._at_start
        (firm, modules), self._at_start = self._at_start, None
        unseen = max(0, min(firm, self._libraries + self._left_over(usage) - since))
        if unseen <= modules * _PER_MODULE:
            self._libraries = unseen
        else:  # only their Python objects can be told from the rest
            self._libraries = min(unseen, max(self._libraries, usage.small_objects - int(found.objects)))
        self._unexplained = unseen - self._libraries

    def _allot(self, rise: int, moves: list[Move], kept: list[int], scan: Scan, namespace: Namespace) -> None:
        for move, size in zip(moves, kept, strict=True):
            if move.is_import:
                self._libraries += min(rise, size)
                rise -= min(rise, size)
        others = [(move, size) for move, size in zip(moves, kept, strict=True) if size and not move.is_import]
        scale = min(1, rise / max(1, sum(size for _, size in others)))
        arrow, freed_before = read_arrow_pool(), self._freed_by_arrow
        self._freed_by_arrow = arrow.ever - arrow.in_use if arrow else 0
        for move, size in others:
            share = int(size * scale)
            if share <= move.new_modules * _PER_MODULE:
                self._libraries += share
            elif owners := owners_of(move, scan.heap.graph, namespace):
                if share >= max(_LEAST_ESTIMATE, move.kept * _SAMPLING_ERROR):
                    self.estimates.grow(owners, share)
            elif _uses_a_pool(move, namespace):
                self._pools += share
            else:  # pandas and others call Arrow, whose counters show that
                in_arrow = min(share, max(0, self._freed_by_arrow - freed_before))
                self._pools += in_arrow
                freed_before += in_arrow

    def _take_back(self, fall: int, moves: list[Move], usage: Usage, sizes: Mapping[str, int]) -> None:
        for move in moves:
            fall -= self.estimates.shrink(min(fall, -move.kept), move.reads | move.binds)
        for name, size in sizes.items():  # a longer walk has found what was put down as opaque
            fall -= self.estimates.shrink(min(fall, size - self._sizes.get(name, size)), [name])
        self._pools -= min(fall, self._pools)
        if -self._left_over(usage) >= 4 * _LEAST_ESTIMATE:
            self.estimates.shrink(-self._left_over(usage))


def _all_found(scan: Scan) -> Tally:
    total = Tally()
    for tally in scan.heap.ownership.tallies.values():
        total.add(tally)
    return total


def _missed(scan: Scan, variables: Variables, unread: set[str]) -> int:
    """What an earlier walk found in the variables that this one didn't finish."""
    if not unread:
        return 0
    ownership = scan.heap.ownership
    found = {
        root.label: ownership.reached(bit) for root, bit in ownership.bits.items() if root.label in unread
    }
    seen = {name: int(tally.ram + tally.shared) for name, tally in found.items()}
    return sum(
        max(0, one.bytes - one.mapped - seen.get(one.name, 0))
        for one in variables.listed
        if one.name in unread
    )


def _less_what_was_walked(moves: list[Move], sizes: dict[str, int], before: dict[str, int]) -> list[int]:
    """What each statement kept that the growth of its variables doesn't explain."""
    growth = {name: sizes.get(name, 0) - before.get(name, 0) for name in {*sizes, *before}}
    # What a statement replaced was freed, so the new value took that much more than the statement kept.
    kept = [move.kept - sum(min(0, growth.get(name, 0)) for name in move.binds) for move in moves]
    for names_by_move in ([move.binds for move in moves], [move.reads for move in moves]):
        for index, names in enumerate(names_by_move):
            for name in names & growth.keys():
                explained = max(0, min(kept[index], growth[name]))
                kept[index] -= explained
                growth[name] -= explained
    return [max(0, size) for size in kept]


def _uses_a_pool(move: Move, namespace: Namespace) -> bool:
    used = reach(move.reads | move.binds, namespace)
    return any(has_own_pool(package) for name in used for package in _packages(namespace[name]))


def _packages(obj: Any) -> list[str]:
    if safe.is_a(obj, ModuleType):
        name = safe.attribute(obj, "__name__")
        return [name.partition(".")[0]] if type(name) is str else []
    return [safe.package_of(base) for base in safe.bases(obj if safe.is_a(obj, type) else type(obj))]
