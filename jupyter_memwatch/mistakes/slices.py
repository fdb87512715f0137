"""Copies a small slice, so that the array or frame that it looks into can be freed."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jupyter_memwatch.mistakes.base import (
    WHOLE,
    Edit,
    Effect,
    Safety,
    Shrink,
    adding_beside,
    as_operand,
    lines_after,
    replacing,
    rewriting,
)
from jupyter_memwatch.mistakes.ending import deleting, safety_of_deleting
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.mistakes.sharing import may_share, safety_of_consuming
from jupyter_memwatch.peaks.steps import ARRAY, FRAME, LARGE
from jupyter_memwatch.source.liveness import Ending, root_name
from jupyter_memwatch.source.names import called_name


def propose(evidence: Evidence) -> Iterator[Edit]:
    for statement, name, value in evidence.assignments():
        parent = root_name(value)
        is_slice = isinstance(value, ast.Subscript) or called_name(value) in ("head", "tail")
        if statement.parent or not parent or not is_slice or not statement.ends_line:
            continue
        view = evidence.value_after(name, statement)
        if view is None or view.type not in (ARRAY, FRAME, "pandas.Series"):
            continue
        if view.bytes < LARGE or not 0 < view.visible < view.bytes / 2:
            continue
        # If anything else could still see the parent, a write to one would no longer show in the other.
        is_last_use = parent == name or Ending(parent, statement) in evidence.liveness.endings
        safety = safety_of_consuming(evidence, parent, statement) if is_last_use else None
        if safety is None:
            continue
        if not _is_plain_rows(evidence, value, parent) or view.order != "C":
            safety = Safety.UNSURE  # a copy is laid out afresh, which can change a sum's last digit
        replacements = [replacing(statement, value, f"{as_operand(statement, value)}.copy()")]
        if parent != name:
            replacements.append(lines_after(statement, f"del {parent}"))
            safety = max(safety, safety_of_deleting(evidence, parent, statement))
        position = statement.position
        yield Edit(
            kind="copy",
            summary=f"Copy the slice {name}, so that the rest of {parent} is freed",
            safety=safety,
            at=statement,
            replacements=replacements,
            effect=Effect(
                releases=[] if parent == name else [(position + 1, parent)],
                shrinks=[Shrink(position, name, {WHOLE: view.visible / view.bytes}, at_once=False)],
            ),
            claims=rewriting(statement) | (frozenset() if parent == name else deleting(parent, statement)),
            needs=adding_beside(statement),
        )


def _is_plain_rows(evidence: Evidence, node: ast.expr, parent: str) -> bool:
    match node:
        case ast.Subscript(value=ast.Name(), slice=ast.Slice(step=None) as rows):
            return not may_share(evidence, parent, rows)
    return False
