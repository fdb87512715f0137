"""Shows a cell's large result without `Out` keeping it. A semicolon would do that too, but hides it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from jupyter_memwatch.mistakes.base import Edit, Effect, replacing, rewriting
from jupyter_memwatch.mistakes.ending import may_end_early, safety_of_unread
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.source.names import EVERY_NAME

_HISTORY = re.compile(r"_{1,3}|_\d+|Out|_oh")


def propose(evidence: Evidence) -> Iterator[Edit]:
    script = evidence.script
    used = evidence.liveness.pinned_globals.union(*(flow.reads for flow in evidence.flows))
    if EVERY_NAME in used or any(map(_HISTORY.fullmatch, used)) or not evidence.imports.is_display_intact():
        return
    holders = {
        name for visit in evidence.visits for holding in visit.after.holdings for name in holding.holders
    }
    for statement in script.top:
        node, output = statement.node, f"Out[{statement.cell.cell.execution_count}]"
        is_kept = output in holders and statement.is_shown and may_end_early(evidence, output, statement)
        if is_kept and statement.is_editable and isinstance(node, ast.Expr):
            code = statement.cell.code(node)
            shown = f"display(({code}))" if isinstance(node.value, ast.Tuple) else f"display({code})"
            yield Edit(
                kind="display",
                summary="Show the result with display(), so that Out doesn't keep it",
                safety=safety_of_unread(evidence),
                at=statement,
                replacements=[replacing(statement, node, shown)],
                effect=Effect(releases=[(statement.position + 1, output)]),
                claims=rewriting(statement),
            )
