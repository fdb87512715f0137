"""Shows a cell's large result without `Out` keeping it. A semicolon would do that too, but hides it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jupyter_memwatch.edits.edit import Edit, Effect, Safety, replacing, rewriting
from jupyter_memwatch.edits.evidence import Evidence
from jupyter_memwatch.edits.names import EVERY_NAME

_HISTORY = re.compile(r"_{1,3}|_\d+|Out|_oh")


def propose(evidence: Evidence) -> Iterator[Edit]:
    script = evidence.script
    if any(_HISTORY.fullmatch(name) or name == EVERY_NAME for flow in evidence.flows for name in flow.reads):
        return
    if any(
        "display" in flow.binds and not _imports_it(script.top[at].node)
        for at, flow in enumerate(evidence.flows)
    ):
        return
    holders = {
        name for visit in evidence.visits for holding in visit.after.holdings for name in holding.holders
    }
    for statement in script.top:
        node, output = statement.node, f"Out[{statement.cell.cell.execution_count}]"
        if output in holders and statement.is_shown and statement.is_editable and isinstance(node, ast.Expr):
            code = statement.cell.code(node)
            shown = f"display(({code}))" if isinstance(node.value, ast.Tuple) else f"display({code})"
            yield Edit(
                kind="display",
                summary="Show the result with display(), so that Out doesn't keep it",
                safety=Safety.EXACT,
                at=statement,
                replacements=[replacing(statement, node, shown)],
                effect=Effect(releases=[(statement.position + 1, output)]),
                claims=rewriting(statement),
            )


def _imports_it(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module in ("IPython.display", "IPython.core.display")
