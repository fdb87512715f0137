"""Large data that stays alive after its last use."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from jupyter_memwatch.mistakes.base import Diagnosis, Effect, Safety, Suggestion, adding_beside
from jupyter_memwatch.mistakes.checks.sharing import may_end_early, safety_of_deleting
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.mistakes.example import FLOATS, Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.model import Value
from jupyter_memwatch.peaks.steps import CONTAINERS, LARGE
from jupyter_memwatch.source.liveness import Ending, Loop
from jupyter_memwatch.source.names import calls_in, stored
from jupyter_memwatch.source.replace import Replacement, lines_after, lines_before
from jupyter_memwatch.source.script import Statement

_MADE = "X = load()\nn = X.sum()\n"
EXAMPLES = [
    Example(f"{_MADE}top = work()", "n = X.sum()\ndel X\n", X=FLOATS),
    Example(f"{_MADE}top = work()  # peak\nm = vars()[name]", None, X=FLOATS),
    Example("def f():\n  X = load()\n  n = X.sum()\n  return work(n)  # peak\nf()", "  del X\n", X=FLOATS),
    Example("def f():\n  X = load()\n  work()  # peak\n  return eval('X.sum()')\nf()", None, X=FLOATS),
]

_DATA_PACKAGES = (
    "numpy",
    "cupy",
    "pandas",
    "polars",
    "pyarrow",
    "scipy",
    "xarray",
    "anndata",
    "PIL",
    "geopandas",
)
_DATA_TYPES = ("torch.Tensor", "tensorflow.EagerTensor", "jaxlib.ArrayImpl", "str", "bytes", "bytearray")
_ITEM_TYPES = ("", "int", "float", *CONTAINERS)


def check(site: Site) -> Iterator[Diagnosis]:
    evidence, last_use = site.evidence, site.statement
    for name in evidence.liveness.ending_after(last_use):
        if (place := _place(evidence, name, last_use)) is None:
            continue
        neighbour, replacement, position = place
        effect = _effect(evidence, name, last_use, position)
        if effect and may_end_early(evidence, name, last_use):
            where = f" in {getattr(last_use.scope.node, 'name', '')}()" if last_use.scope else ""
            text, change = f"Delete {name} after its last use{where}", replace(replacement, deletes=name)
            safety, claims = _safety(evidence, name, last_use, neighbour), frozenset([Ending(name, last_use)])
            suggestion = Suggestion(text, neighbour, [change], safety, kind="del", effect=effect)
            suggestion = replace(suggestion, claims=claims, needs=adding_beside(neighbour))
            yield Diagnosis(f"{name} stays in memory, though nothing reads it again.", [suggestion])


def _safety(evidence: Evidence, name: str, last_use: Statement, neighbour: Statement) -> Safety:
    safety = safety_of_deleting(evidence, name, last_use)
    if neighbour.cell is not last_use.cell:  # the `del` itself would fail in a rerun
        safety = max(safety, Safety.RUN_ALL)
    value = None if last_use.scope else evidence.value_after(name, last_use)
    # What a library's compiled code does at an object's end can't be seen.
    return Safety.UNSURE if value and not is_data(value) else safety


def is_data(value: Value) -> bool:
    """Tell data from a model, a connection or anything else that someone may want afterwards."""
    kind = value.item_type if value.type in CONTAINERS else value.type
    if value.type in CONTAINERS and kind in _ITEM_TYPES:
        return True
    return kind in _DATA_TYPES or kind.partition(".")[0] in _DATA_PACKAGES


def _place(evidence: Evidence, name: str, last_use: Statement) -> tuple[Statement, Replacement, int] | None:
    """Return the first place where a line fits: its neighbour, the line, and the next top-level position."""
    for one in evidence.script.onward_from(last_use):
        if one is not last_use:
            if one.cell.is_editable and one.starts_line and not _must_be_first(one):
                return one, replace(lines_before(one, "del {}"), rank=-1), one.position
            if name in stored(one.node) or isinstance(one.node, ast.Return | ast.Break | ast.Continue):
                return None
        if one.cell.is_editable and one.ends_line and not one.is_shown:
            line = lines_after(one, "del {}")
            return one, replace(line, rank=line.rank + 1), one.position + 1
    return None


def _must_be_first(statement: Statement) -> bool:
    return isinstance(statement.node, ast.ImportFrom) and statement.node.module == "__future__"


def _effect(evidence: Evidence, name: str, last_use: Statement, position: int) -> Effect | None:
    cuts = dict(_cuts(evidence, name, last_use)) if last_use.parent else {}
    value = evidence.value_after(name, last_use) or evidence.value_before(name, last_use)
    if last_use.scope or value is None or value.bytes < LARGE:
        return Effect(cuts=cuts) if cuts else None
    is_rebound = evidence.is_bound_after(name, last_use)
    if not is_rebound and (not is_data(value) or _is_result(evidence, name, last_use)):
        return None
    return Effect(releases=[(last_use.position + 1 if last_use.parent else position, name)], cuts=cuts)


def _cuts(evidence: Evidence, name: str, last_use: Statement) -> Iterator[tuple[tuple[int, str], float]]:
    """Yield the peaks inside a function or a top-level block that this value sat through, unused."""
    loops = {one for one in last_use.ancestors if isinstance(one.node, Loop)}
    for placed, line, values in evidence.peaks_beside(last_use):
        value = values.get(name)
        if value is None or value.bytes < LARGE or not is_data(value):
            continue
        if line.parent is None:  # the line of the peak within this block is unknown
            continue
        comes_after = line.first_line > last_use.last_line or bool(loops.intersection(line.ancestors))
        if comes_after and not evidence.liveness.is_live_before(name, line):
            yield (placed.index, f"del {name}"), value.bytes


def _is_result(evidence: Evidence, name: str, last_use: Statement) -> bool:
    """Tell whether the last cells make it, and nothing else is made from it."""
    flow = evidence.flows[last_use.position]
    makes_more = flow.changes or calls_in(last_use.node, "fit", "partial_fit")
    return name in evidence.made_last and (name in flow.changes or not makes_more)
