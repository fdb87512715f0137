"""Which statement made each variable, and which read it last."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from jupyter_memwatch.model import Origin
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.names import EVERY_NAME, words
from jupyter_memwatch.source.statements import NameUse, analyse, root_name
from jupyter_memwatch.text import cell_name, listing

MAX_LINEAGE = 12

_MAX_CELLS = 1000

_WORDS_OF_A_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_HELD_OUT = re.compile(  # a word in the name of test or validation data
    r"(?:[xyz]|df|ds|data)?(?:test\w*|te|tst|va|val(?:id\w*|s|set|data|df|[xy])?|dev(?:set)?|eval\w*|h[eo]ld(?:out)?|oos|oot)"
)


@dataclass
class _Binding:
    lineage: tuple[Origin, ...]
    made: Origin | None = None  # the last statement to read the variable, if it made something from all of it
    made_paths: Collection[str] = ()  # what that statement bound
    dropped_by: Origin | None = None  # set when its cell is edited and runs again without binding it


class Lineage:
    def __init__(self) -> None:
        self.touched: frozenset[str] = frozenset()  # read, bound or deleted by the latest cell
        self.statements: Sequence[NameUse] = ()  # of the latest cell
        self._bindings: dict[str, dict[str, _Binding]] = {}  # by variable, then by path into it
        self._binds_by_cell: dict[str, set[str]] = {}
        self._reads_by_cell: dict[str, set[str]] = {}
        self._deferred_by_cell: dict[str | None, set[str]] = {}
        self._cell: tuple[int | None, str | None] = (None, None)
        self._ahead: deque[NameUse] = deque()  # the running cell's statements that have not finished

    def begin_cell(self, source: Source, execution_count: int | None, cell_id: str | None) -> None:
        statements = self.statements = _analysed(source.text)
        self._cell, self._ahead = (execution_count, cell_id), deque(statements)
        all_reads = {name for one in statements for name in one.reads}
        deferred = {name for one in statements for name in one.deferred}
        changed = {root_name(path) for one in statements for path in one.binds | one.deletes}
        dropped = self._note_edit(source) if statements else set()
        if cell_id is not None and statements:
            self._deferred_by_cell.pop(cell_id, None)
            self._reads_by_cell.pop(cell_id, None)
            if reads := self._bindings.keys() & all_reads:
                self._reads_by_cell[cell_id] = reads
            if len(self._reads_by_cell) > _MAX_CELLS:
                del self._reads_by_cell[next(iter(self._reads_by_cell))]
        if deferred:
            self._deferred_by_cell.setdefault(cell_id, set()).update(deferred)
        self.touched = frozenset(all_reads | deferred | changed | dropped)

    def reach(self, line: int) -> None:
        """Record that everything above this line of the running cell has run."""
        while self._ahead and self._ahead[0].line < line:
            self._apply(self._ahead.popleft())

    def end_cell(self, *, finished: bool) -> None:
        for statement in self._ahead:
            # What a failed cell was about to read will be wanted when it is tried again.
            self._apply(statement if finished else NameUse(statement.line, "", reads=statement.reads))
        self._ahead.clear()

    def forget(self, names: Iterable[str] | None = None) -> None:
        """Make the origins of these variables unknown, or else of all."""
        for name in list(self._bindings if names is None else names):
            self._forget(name)

    def origin(self, path: str) -> Origin | None:
        """The statement that last bound this path, or else its variable."""
        return next(iter(self.lineage(path)), None)

    def lineage(self, path: str) -> tuple[Origin, ...]:
        """The origin, then the statements that made what it was made from, nearest first."""
        name = root_name(path)
        paths = self._bindings.get(name, {})
        binding = paths.get(path) or paths.get(name)
        return binding.lineage if binding else ()

    def leftover_evidence(self, name: str, large: Collection[str]) -> str | None:
        """Why `name` seems no longer needed, or None. `large` names the variables that hold large data."""
        binding = self._bindings.get(name, {}).get(name)
        if binding is None or not (binding.made or binding.dropped_by) or self._is_awaited(name):
            return None
        if binding.dropped_by:
            if any(name in reads for reads in self._reads_by_cell.values()):
                return None  # the notebook still has a cell that uses it
            made, edited = (
                cell_name(origin.execution_count) for origin in (binding.lineage[0], binding.dropped_by)
            )
            return f"was made by {made}, which was edited and no longer makes it (it last ran as {edited})"
        products = [
            path
            for other in large
            if other != name
            for path, product in self._bindings.get(other, {}).items()
            if any(step is binding.made for step in product.lineage)
        ]
        if _is_held_out(name):  # needed for evaluation, unless other held-out data was made from it
            products = list(filter(_is_held_out, products))
        products = [path for path in products if path in binding.made_paths] or products
        if binding.made is None or not products or self._made_a_summary(binding, large):
            return None
        where = cell_name(binding.made.execution_count)
        return f"was last read in {where} to make {listing(sorted(products)[:2])}"

    def _made_a_summary(self, binding: _Binding, large: Collection[str]) -> bool:
        """Whether the last read made only small values, such as a mean, which can't replace the source."""
        paths = binding.made_paths
        return all(self.origin(path) is binding.made and root_name(path) not in large for path in paths)

    def _is_awaited(self, name: str) -> bool:
        """Whether a function, or the rest of the running cell, may read `name`."""
        wanted = (*self._deferred_by_cell.values(), *(statement.reads for statement in self._ahead))
        return any(name in names or EVERY_NAME in names for names in wanted)

    def _note_edit(self, source: Source) -> set[str]:
        """Mark, and return, the variables that this cell made on an earlier run and no longer mentions."""
        execution_count, cell_id = self._cell
        if cell_id is None:
            return set()
        dropped = self._binds_by_cell.pop(cell_id, set())
        if dropped:
            dropped -= words(source.text)  # a slow load is often only commented out
        for name in dropped:
            binding = self._bindings.get(name, {}).get(name)
            if binding and binding.lineage[0].cell_id == cell_id:
                binding.dropped_by = Origin(execution_count, cell_id, 1, "")
        return dropped

    def _apply(self, statement: NameUse) -> None:
        here = Origin(*self._cell, statement.line, statement.excerpt)
        for name in self._bindings if EVERY_NAME in statement.reads else statement.reads:
            if binding := self._bindings.get(name, {}).get(name):
                binding.made = here if name in statement.consumes else None
                binding.made_paths, binding.dropped_by = statement.binds, None
        ancestors = {id(step): step for name in sorted(statement.feeds) for step in self.lineage(name)}
        newest_first = sorted(ancestors.values(), key=lambda step: (-(step.execution_count or 0), -step.line))
        lineage = (here, *newest_first)[:MAX_LINEAGE]
        for path in sorted(statement.binds):  # a name sorts before the paths into it
            name = root_name(path)
            if path == name:
                self._forget(name)
                if here.cell_id is not None:
                    self._binds_by_cell.setdefault(here.cell_id, set()).add(name)
            self._bindings.setdefault(name, {})[path] = _Binding(lineage)
        for name in statement.deletes:
            self._forget(name)

    def _forget(self, name: str) -> None:
        binding = self._bindings.pop(name, {}).get(name)
        cell_id = binding.lineage[0].cell_id if binding else None
        if cell_id in self._binds_by_cell:
            self._binds_by_cell[cell_id].discard(name)
            if not self._binds_by_cell[cell_id]:
                del self._binds_by_cell[cell_id]


def _is_held_out(name: str) -> bool:
    return any(_HELD_OUT.fullmatch(word.lower()) for word in _WORDS_OF_A_NAME.findall(name))


@lru_cache(maxsize=64)  # the same few cells are run again and again
def _analysed(text: str) -> list[NameUse]:
    return analyse(Source(text))
