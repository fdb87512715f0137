"""A large result that `Out` keeps. A semicolon would let it go too, but hides it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import lru_cache

from jupyter_memwatch.mistakes.base import Diagnosis, Effect, rewrite
from jupyter_memwatch.mistakes.checks.sharing import may_end_early, safety_of_unread
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.mistakes.example import FLOATS, Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.source.names import EVERY_NAME

EXAMPLES = [
    Example("X = load()\nX[:5]", "display(X[:5])", X=FLOATS),
    Example("X = load()\nX[:5];", None, X=FLOATS),
    Example("X = load()\nlast = lambda: Out[2]\nX[:5]", None, X=FLOATS),
]

_HISTORY = re.compile(r"_{1,3}|_\d+|Out|_oh")


def check(site: Site) -> Iterator[Diagnosis]:
    evidence, statement, node = site.evidence, site.statement, site.node
    output = f"Out[{statement.cell.cell.execution_count}]"
    if not (output in evidence.holders and statement.is_shown and statement.is_editable):
        return
    if isinstance(node, ast.Expr) and _is_unread(evidence) and may_end_early(evidence, output, statement):
        code = f"({site.code(node)})" if isinstance(node.value, ast.Tuple) else site.code(node)
        text = "Show the result with display(), so that Out doesn't keep it"
        effect = Effect(releases=[(statement.position + 1, output)])
        change = site.replace(node, f"display({code})")
        suggestion = rewrite(statement, "display", text, safety_of_unread(evidence), effect, change)
        yield Diagnosis(f"IPython keeps the cell's result in {output}.", [suggestion])


@lru_cache(maxsize=1)
def _is_unread(evidence: Evidence) -> bool:
    """Tell whether no code reads the output history."""
    used = evidence.liveness.pinned_globals.union(*(flow.reads for flow in evidence.flows))
    is_read = EVERY_NAME in used or any(map(_HISTORY.fullmatch, used))
    return not is_read and evidence.imports.is_display_intact()
