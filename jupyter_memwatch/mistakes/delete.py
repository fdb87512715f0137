"""`del` after the last use of large data."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from jupyter_memwatch.mistakes.base import (
    Edit,
    Effect,
    Replacement,
    Safety,
    adding_beside,
    lines_after,
    lines_before,
)
from jupyter_memwatch.mistakes.ending import deleting, may_end_early, safety_of_deleting
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.model import Value
from jupyter_memwatch.peaks.steps import CONTAINERS, LARGE
from jupyter_memwatch.source.liveness import Loop
from jupyter_memwatch.source.names import called_name, stored
from jupyter_memwatch.source.script import Statement

_DATA_PACKAGES = ("numpy", "pandas", "polars", "pyarrow", "scipy", "xarray", "anndata", "PIL", "geopandas")
_DATA_TYPES = ("torch.Tensor", "tensorflow.EagerTensor", "jaxlib.ArrayImpl", "str", "bytes", "bytearray")
_ITEM_TYPES = ("", "int", "float", *CONTAINERS)
_LAST_CELLS = 2  # what they make, and nothing is made from, is the notebook's result


def propose(evidence: Evidence) -> Iterator[Edit]:
    for ending in evidence.liveness.endings:
        name, last_use = ending.name, ending.after
        place = _place(evidence, name, last_use)
        if place is None:
            continue
        neighbour, replacement, position = place
        effect = _effect(evidence, name, last_use, position)
        if effect and may_end_early(evidence, name, last_use):
            where = f" in {getattr(last_use.scope.node, 'name', '')}()" if last_use.scope else ""
            yield Edit(
                kind="del",
                summary=f"Delete {name} after its last use{where}",
                safety=_safety(evidence, name, last_use, neighbour),
                at=neighbour,
                replacements=[replace(replacement, deletes=name)],
                effect=effect,
                claims=deleting(name, last_use),
                needs=adding_beside(neighbour),
            )


def _safety(evidence: Evidence, name: str, last_use: Statement, neighbour: Statement) -> Safety:
    safety = safety_of_deleting(evidence, name, last_use)
    if neighbour.cell is not last_use.cell:  # the `del` itself would fail in a rerun
        safety = max(safety, Safety.RUN_ALL)
    value = None if last_use.scope else evidence.value_after(name, last_use)
    # What a library's compiled code does at an object's end can't be seen.
    return Safety.UNSURE if value and not is_data(value) else safety


def is_data(value: Value) -> bool:
    """As opposed to a model, a connection or anything else that someone may want afterwards."""
    kind = value.item_type if value.type in CONTAINERS else value.type
    if value.type in CONTAINERS and kind in _ITEM_TYPES:
        return True
    return kind in _DATA_TYPES or kind.partition(".")[0] in _DATA_PACKAGES


def _place(evidence: Evidence, name: str, last_use: Statement) -> tuple[Statement, Replacement, int] | None:
    """The first place where a line fits: its neighbour, the line, and the next top-level position."""
    script = evidence.script
    if last_use.parent:
        siblings = [script.statements[node] for node in last_use.block[last_use.block.index(last_use.node) :]]
    else:
        siblings = script.top[last_use.position :]
    for one in siblings:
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
    if last_use.scope:
        return Effect(cuts=cuts) if cuts else None
    value = evidence.value_after(name, last_use) or evidence.value_before(name, last_use)
    if value is None or value.bytes < LARGE:
        return Effect(cuts=cuts) if cuts else None
    is_rebound = any(name in flow.binds for flow in evidence.flows[last_use.position + 1 :])
    if not is_rebound and (not is_data(value) or _is_result(evidence, name, last_use)):
        return None
    return Effect(releases=[(last_use.position + 1 if last_use.parent else position, name)], cuts=cuts)


def _cuts(evidence: Evidence, name: str, last_use: Statement) -> Iterator[tuple[tuple[int, str], float]]:
    """The peaks inside a function or a top-level block that this value sat through, unused."""
    loops = {one for one in last_use.ancestors if isinstance(one.node, Loop)}
    for visit, line, values in evidence.peaks_in(last_use.scope):
        value = values.get(name)
        if line.position != last_use.position or value is None or value.bytes < LARGE or not is_data(value):
            continue
        if line.parent is None:  # the line of the peak within this block is unknown
            continue
        comes_after = line.first_line > last_use.last_line or bool(loops.intersection(line.ancestors))
        if comes_after and not evidence.liveness.is_live_before(name, line):
            yield (visit.index, f"del {name}"), value.bytes


def _is_result(evidence: Evidence, name: str, last_use: Statement) -> bool:
    """Whether the last cells make it, and nothing else is made from it."""
    cells = sorted({one.cell.index for one in evidence.script.top if evidence.flows[one.position].changes})
    flow = evidence.flows[last_use.position]
    is_ingredient = name not in flow.changes and (flow.changes or _trains(last_use.node))
    makers = (one for one in evidence.script.top if name in evidence.flows[one.position].changes)
    return not is_ingredient and any(one.cell.index in cells[1:][-_LAST_CELLS:] for one in makers)


def _trains(node: ast.stmt) -> bool:
    return any(called_name(part) in ("fit", "partial_fit") for part in ast.walk(node))
