"""A small slice that keeps the whole of its array or frame alive."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jupyter_memwatch.mistakes.base import WHOLE, Diagnosis, Effect, Safety, Shrink, rewrite
from jupyter_memwatch.mistakes.checks.sharing import may_share, safety_of_consuming, safety_of_deleting
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.mistakes.example import FLOATS, Example, large
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.peaks.steps import ARRAY, FRAME, LARGE
from jupyter_memwatch.source.liveness import root_name
from jupyter_memwatch.source.names import called_name
from jupyter_memwatch.source.replace import as_operand, lines_after, replacing

_VIEW = large(ARRAY, visible=8000, order="C")
EXAMPLES = [
    Example("X = np.ones((n, 9))\ntop = X[:5]", "top = X[:5].copy()\ndel X", X=FLOATS, top=_VIEW),
    Example("X = np.ones((n, 9))\ntop = X[:5]\nX[0] = 2", None, X=FLOATS, top=_VIEW),  # top would miss it
]


def check(site: Site) -> Iterator[Diagnosis]:
    if site.assignment is None:
        return
    evidence, statement, (name, value) = site.evidence, site.statement, site.assignment
    parent = root_name(value)
    is_slice = isinstance(value, ast.Subscript) or called_name(value) in ("head", "tail")
    if statement.parent or not parent or not is_slice or not statement.ends_line:
        return
    view = evidence.value_after(name, statement)
    if view is None or view.type not in (ARRAY, FRAME, "pandas.Series"):
        return
    if view.bytes < LARGE or not 0 < view.visible < view.bytes / 2:
        return
    # If anything else could still see the parent, a write to one would no longer show in the other.
    is_last_use = parent == name or parent in evidence.liveness.ending_after(statement)
    safety = safety_of_consuming(evidence, parent, statement) if is_last_use else None
    if safety is None:
        return
    if not _is_plain_rows(evidence, value, parent) or view.order != "C":
        safety = Safety.UNSURE  # a copy is laid out afresh, which can change a sum's last digit
    replacements = [replacing(statement, value, f"{as_operand(statement, value)}.copy()")]
    if ends := "" if parent == name else parent:
        replacements.append(lines_after(statement, f"del {parent}"))
        safety = max(safety, safety_of_deleting(evidence, parent, statement))
    shrink = Shrink(statement.position, name, {WHOLE: view.visible / view.bytes}, at_once=False)
    effect = Effect(releases=[(statement.position + 1, ends)] if ends else [], shrinks=[shrink])
    text = f"Copy the slice {name}, so that the rest of {parent} is freed"
    suggestion = rewrite(statement, "copy", text, safety, effect, *replacements, ends=ends)
    yield Diagnosis(f"{name} is a slice, and keeps all of {parent} alive.", [suggestion])


def _is_plain_rows(evidence: Evidence, node: ast.expr, parent: str) -> bool:
    match node:
        case ast.Subscript(value=ast.Name(), slice=ast.Slice(step=None) as rows):
            return not may_share(evidence, parent, rows)
    return False
