"""The statements that ask for worker processes, and each again with fewer."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator
from typing import NamedTuple

from jupyter_memwatch.model import Cell, Origin
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.statements import MAX_EXCERPT_LENGTH, MAX_PARSED_LENGTH, analyse, root_name

# Each keyword, with its value that starts no process.
IN_KERNEL = {"n_jobs": 1, "num_workers": 0, "num_proc": None}

_POOLS = {"Pool": "processes", "ProcessPoolExecutor": "max_workers"}
# A DataLoader refuses these without workers.
_NEED_WORKERS = ("persistent_workers", "prefetch_factor", "multiprocessing_context", "timeout")
_HINTS = (*IN_KERNEL, "Pool")
_MAX_CODE_LINES = 30


class Starter(NamedTuple):
    what: str  # such as "n_jobs=4 in GridSearchCV"
    origin: Origin  # the line with the call
    binds: frozenset[str]
    fewer: str | None  # the statement, with fewer workers
    may_use_threads: bool = False  # as a forest does for its `n_jobs`


def starters_in(source: Source, cell: Cell) -> Iterator[Starter]:
    if len(source.text) > MAX_PARSED_LENGTH or not any(map(source.text.__contains__, _HINTS)):
        return
    statements = analyse(source)
    for top in source.statements:
        first, last = source.typed_line(top.lineno), source.typed_line(top.end_lineno or top.lineno)
        binds = {root_name(path) for one in statements if first <= one.line <= last for path in one.binds}
        edited = copy.deepcopy(top)
        calls = [node for node in ast.walk(edited) if isinstance(node, ast.Call)]
        found = [(what, call) for call in calls if (what := _reduce(call))]
        code = ast.unparse(edited) if found else ""
        fewer = code if code.count("\n") < _MAX_CODE_LINES else None
        for what, call in found[:1]:
            line = source.typed_line(call.lineno)
            text = source.lines[line - source.first_line].strip()[:MAX_EXCERPT_LENGTH]
            origin = Origin(cell.execution_count, cell.cell_id, line, text)
            is_estimator = ast.unparse(call.func).endswith(("Classifier", "Regressor"))
            yield Starter(what, origin, frozenset(binds), fewer, may_use_threads=is_estimator)


def fewer_than(count: object, *, none: int | None) -> int | None:
    """Return half as many. `none` is the value that asks for as few as can be."""
    return count // 2 if type(count) is int and count >= 4 else none


def _reduce(call: ast.Call) -> str | None:
    """Change a call to ask for fewer workers. Return what it asked for, or None if it starts none."""
    callee = ast.unparse(call.func).rpartition(".")[2]
    if callee in _POOLS:
        asked = ast.unparse(call).removeprefix(ast.unparse(call.func))
        keyword = next((one for one in call.keywords if one.arg == _POOLS[callee]), None)
        count = keyword.value if keyword else next(iter(call.args), None)
        fewer = ast.Constant(fewer_than(getattr(count, "value", None), none=1))
        if keyword:
            keyword.value = fewer
        else:
            call.args[:1] = [fewer]
        return callee + asked
    for keyword in call.keywords:
        name, value = keyword.arg or "", ast.unparse(keyword.value)
        name = name.removeprefix("dataloader_")
        if name in IN_KERNEL and value not in ("None", str(IN_KERNEL[name])):
            number = fewer_than(getattr(keyword.value, "value", None), none=IN_KERNEL[name])
            keyword.value = ast.Constant(number)
            if number == 0:
                call.keywords = [one for one in call.keywords if not (one.arg or "").endswith(_NEED_WORKERS)]
            return f"{keyword.arg}={value} in {callee}"
    return None
