"""Maps a line of compiled code back to its cell, and to the line as it was typed."""

from __future__ import annotations

import linecache
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from types import CodeType

from jupyter_memwatch.model import CodeLine
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.edited import in_file

_MAGIC_FILES = ("<timed exec>", "<timed eval>", "<magic-timeit>")  # every cell's body gets the same name
_MAX_CELLS, _MAX_SOURCE = 10_000, 300

Cell = tuple[Source, int | None, str | None]


class CellLines:
    def __init__(self, count_of_file: Callable[[str], int | None], inputs: Callable[[], list[str]]) -> None:
        """`inputs` gives the raw input history.

        ipykernel names a cell's file by its text, so a cell that was run again has its latest count.
        """
        self._count_of_file, self._inputs = count_of_file, inputs
        self._cell_ids: dict[int | None, str | None] = {}
        self.running: Cell = (Source(""), None, None)

    def begin_cell(self, source: Source, execution_count: int | None, cell_id: str | None) -> None:
        self.running = source, execution_count, cell_id
        self._cell_ids[execution_count] = cell_id
        if len(self._cell_ids) > _MAX_CELLS:
            del self._cell_ids[next(iter(self._cell_ids))]

    def place(self, code: CodeType, line: int) -> CodeLine | None:
        """Return None for code that has no source, as from `exec`: the line that ran it stands in."""
        at, file = self.locate(code, line), code.co_filename
        if at is None and not file.startswith("<"):
            at = CodeLine(file=file, **in_file(code, line)._asdict())
        return at and replace(at, source=at.source[:_MAX_SOURCE])

    def locate(self, code: CodeType, line: int) -> CodeLine | None:
        """None unless the code is from a cell."""
        if code.co_filename in _MAGIC_FILES:
            return self._in_timed_body(code, line)
        count = self._count_of_file(code.co_filename)
        if count is None:
            return None
        # The count is one too high for a cell that another ran, as %%capture does, or that left no history.
        text = linecache.getline(code.co_filename, line).strip()
        cells = chain(self._past(count), self._past(count - 1), [self.running])
        places = (_place(cell, part.typed_line(line)) for cell in cells for part in (cell[0], cell[0].body()))
        # linecache empties itself when memory runs out, and has a magic in another form than was typed.
        if not text or text.startswith("get_ipython()") or "= get_ipython()" in text:
            return next(places)
        exact = (place for place in places if place.source == text)
        return next(exact, CodeLine(line=line, source=text))

    def in_running_cell(self, line: int) -> CodeLine:
        return _place(self.running, line)

    def _in_timed_body(self, code: CodeType, line: int) -> CodeLine | None:
        """None for a line magic, whose caller has the right line."""
        cells = [self.running]
        is_named = code.co_name.isidentifier()
        if is_named:  # an earlier cell may have defined it
            timed = [count for count, text in enumerate(self._inputs()) if text.lstrip().startswith("%%time")]
            cells += [cell for count in reversed(timed) for cell in self._past(count)]
        for cell in cells:
            source = cell[0]
            if not source.text.lstrip().startswith("%%time"):
                continue
            first, at = (source.body().typed_line(number) for number in (code.co_firstlineno, line))
            heading = "\n".join(source.lines[first - 1 : at])
            is_timeit = code.co_filename == "<magic-timeit>" and code.co_name == "inner"
            if not is_named or is_timeit or re.search(rf"\b(def|class) +{code.co_name}\b", heading):
                return _place(cell, at)
        return None

    def _past(self, count: int) -> Iterator[Cell]:
        inputs = self._inputs()
        if count == self.running[1]:
            yield self.running
        elif 0 < count < len(inputs):
            yield Source(inputs[count]), count, self._cell_ids.get(count)


def _place(cell: Cell, line: int) -> CodeLine:
    source, execution_count, cell_id = cell
    text = "".join(source.lines[line - 1 : line]).strip()
    return CodeLine(execution_count=execution_count, cell_id=cell_id, line=line, source=text)
