"""The statements that ask for worker processes, and each again with fewer."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from jupyter_memwatch.model import Cell, Origin
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.liveness import may_change
from jupyter_memwatch.source.names import argument, called_name
from jupyter_memwatch.source.replace import Replacement, excerpt, replacing, with_keywords
from jupyter_memwatch.source.script import CodeCell, Script, Statement
from jupyter_memwatch.source.statements import MAX_EXCERPT_LENGTH, MAX_PARSED_LENGTH

# Each keyword, with its value that starts no process.
IN_KERNEL = {"n_jobs": 1, "num_workers": 0, "num_proc": None}

_POOLS = {"Pool": "processes", "ProcessPoolExecutor": "max_workers"}
# A DataLoader with no workers refuses any other values of these.
_WITHOUT_WORKERS: dict[str, object] = {"persistent_workers": False, "timeout": 0}
_WITHOUT_WORKERS |= dict.fromkeys(("prefetch_factor", "multiprocessing_context"))
HINTS = (*IN_KERNEL, "Pool")


class Starter(NamedTuple):
    what: str  # such as "n_jobs=4 in GridSearchCV"
    origin: Origin  # the line with the call
    binds: frozenset[str]
    fewer: str | None  # the statement, with fewer workers
    may_use_threads: bool = False  # as a forest does for its `n_jobs`


def starters_in(source: Source, cell: Cell) -> Iterator[Starter]:
    if len(source.text) > MAX_PARSED_LENGTH or not any(map(source.text.__contains__, HINTS)):
        return
    script = Script([CodeCell(source.text)])
    for top in script.top:
        calls = (node for node in ast.walk(top.node) if isinstance(node, ast.Call))
        if found := [(call, *reduced) for call in calls if (reduced := _reduced(top, call))]:
            (call, what, _), changes = found[0], [change for _, _, some in found for change in some]
            fewer = excerpt(script, changes) if top.is_editable else None
            text = top.cell.lines[call.lineno - 1].strip()[:MAX_EXCERPT_LENGTH]
            origin = Origin(cell.execution_count, cell.cell_id, call.lineno, text)
            is_estimator = called_name(call).endswith(("Classifier", "Regressor"))
            yield Starter(what, origin, frozenset(may_change(top.node)), fewer, may_use_threads=is_estimator)


def fewer_than(count: object, *, none: int | None) -> int | None:
    """Return half as many. `none` is the value that asks for as few as can be."""
    return count // 2 if type(count) is int and count >= 4 else none


def _reduced(top: Statement, call: ast.Call) -> tuple[str, list[Replacement]] | None:
    """Return what a call asks for, and the changes that ask for fewer workers; None if it starts none."""
    callee = called_name(call)
    if keyword := _POOLS.get(callee):
        count = argument(call, 0, keyword)
        fewer = str(fewer_than(getattr(count, "value", None), none=1))
        changes = [replacing(top, count, fewer)] if count else with_keywords(top, call, **{keyword: fewer})
        return callee + ast.unparse(call).removeprefix(ast.unparse(call.func)), changes
    given = {(one.arg or "").removeprefix("dataloader_"): one for one in call.keywords}
    for name in filter(IN_KERNEL.__contains__, given):
        if (value := ast.unparse(given[name].value)) not in ("None", str(IN_KERNEL[name])):
            number = fewer_than(getattr(given[name].value, "value", None), none=IN_KERNEL[name])
            values = {name: number, **(_WITHOUT_WORKERS if number == 0 else {})}
            changes = [replacing(top, given[one].value, str(values[one])) for one in given.keys() & values]
            return f"{given[name].arg}={value} in {callee}", changes
    return None
