"""Which names the notebook has yet to use: in cells that have not run, and in functions that are alive."""

from __future__ import annotations

import dis
import json
from collections import Counter, deque
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from types import CodeType

from jupyter_memwatch import clock
from jupyter_memwatch.messages import NotebookCell
from jupyter_memwatch.probes.process import read_text
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.names import COMPUTED_NAME, EVERY_NAME, NAMESPACE_ATTRIBUTES, may_use
from jupyter_memwatch.source.statements import analyse, names_in_sql
from jupyter_memwatch.unpatched import os

MAX_NOTEBOOK_BYTES = 32 * 2**20  # a larger file is not read, since parsing it takes several times that

_MAX_REMEMBERED = 5000  # cells
_USES_A_GLOBAL = {"LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"}
_LOOKS_UP_NAMES = {"globals", "eval", "exec"}  # in a function, locals() and vars() have its own names


class LaterCells:
    """Known from the sidebar or from the notebook's file, whichever is newer."""

    def __init__(self, notebook: str | None, follow: Callable[[str], str | None] = str) -> None:
        """`follow` gives the notebook's present path, which a rename changes."""
        self._follow = follow
        self._path = notebook and str(Path(notebook).absolute())  # before the user changes folder
        self._cells: list[NotebookCell] | None = None
        self._known_at = 0.0
        self._saw_every_run = False
        self._saved: tuple[float, int] | None = None
        self._runs: deque[tuple[float, str | None, int]] = deque(maxlen=_MAX_REMEMBERED)

    def note_run(self, source: str, cell_id: str | None) -> None:
        """Record a cell that ran to its end."""
        self._runs.append((clock.now(), cell_id, hash(source.strip())))

    def tell(self, cells: Iterable[NotebookCell], *, saw_every_run: bool = True) -> None:
        """Take a view's cells. A widget in a page that was reloaded doesn't know which have run."""
        self._cells, self._known_at, self._saved = list(cells), clock.now(), None
        self._saw_every_run = saw_every_run

    def cells(self) -> list[NotebookCell] | None:
        """Return the notebook's code cells, or None if they are not known."""
        self._read_if_newer()
        return self._cells

    def wanted(self) -> set[str] | None:
        """Return the names that cells yet to run use, or None if the cells are not known."""
        if (cells := self.cells()) is None:
            return None
        ran_since = {cell_id for at, cell_id, _ in self._runs if at >= self._known_at}
        by_text = self._saved or not self._saw_every_run
        ran = Counter(text for _, _, text in self._runs if by_text)
        names: set[str] = set()
        for cell in cells:
            text = hash(cell.source.strip())
            ran[text] -= 1  # two cells can read the same
            if cell.pending and ran[text] < 0 and cell.cell_id not in ran_since:
                names |= _wanted_by(cell.source)
        return names

    def path(self) -> str:
        """Return where the notebook's file is now, or "" if that is unknown."""
        return (self._path and self._follow(self._path)) or ""

    def _read_if_newer(self) -> None:
        path = self.path()
        try:
            status = os.stat(path)
            saved = status.st_mtime, status.st_size
            is_told = self._cells is not None and not self._saved and saved[0] <= self._known_at
            if saved == self._saved or is_told:
                return
        except (OSError, ValueError):  # no file
            return
        cells = _code_cells(path) if status.st_size <= MAX_NOTEBOOK_BYTES else None
        # The panel tells of each edit, so what it told stands if the file can't be read.
        if cells is not None or self._saved or self._cells is None:
            self._cells, self._known_at, self._saved = cells, status.st_mtime, saved


def _code_cells(path: str) -> list[NotebookCell] | None:
    try:
        cells = json.loads(read_text(path).removeprefix("\ufeff"))["cells"]
        code = (cell for cell in cells if cell["cell_type"] == "code")
        return [NotebookCell(str(cell.get("id")), "".join(cell["source"]), pending=True) for cell in code]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


@lru_cache(maxsize=512)
def _wanted_by(text: str) -> set[str]:
    statements = analyse(Source(text))
    names = {name for statement in statements for name in statement.reads | statement.deferred}
    if COMPUTED_NAME in names:
        names.add(EVERY_NAME)
    return names if statements else may_use(text)  # it is still being typed


@lru_cache(maxsize=2048)
def names_used_by(code: CodeType) -> frozenset[str]:
    """Return the globals that a function, or one inside it, may read or assign."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname in _USES_A_GLOBAL}
    attributes = set(code.co_names) - names
    finds_the_module = ("sys" in names and "modules" in attributes) or "__main__" in code.co_names
    if names & _LOOKS_UP_NAMES or attributes & NAMESPACE_ATTRIBUTES or finds_the_module:
        names.add(EVERY_NAME)
    for constant in code.co_consts:
        if type(constant) is CodeType:
            names |= names_used_by(constant)
        elif type(constant) is str:
            names |= names_in_sql(constant)
    return frozenset(names)
