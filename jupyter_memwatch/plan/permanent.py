"""How a fix that was made in the running kernel can be made to hold for later runs."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace

from jupyter_memwatch.messages import NotebookCell, Outcome, Plan
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.liveness import Liveness
from jupyter_memwatch.source.names import stored, words
from jupyter_memwatch.source.script import CodeCell, Script

_NARROWING = ("float32", "dtype", "scale-later")


def made_permanent(outcome: Outcome, cells: Sequence[NotebookCell], plan: Callable[[], Plan]) -> Outcome:
    """Adds the plan if one of its edits does what the fix did. Places a `del` below the last use."""
    if not outcome.ok or not outcome.code or not cells:
        return outcome
    code = Source(outcome.code).statements
    names, deletes = stored(*code), any(isinstance(node, ast.Delete) for node in code)
    if deletes or "float32" in outcome.code:
        made, kinds = plan(), ("del",) if deletes else _NARROWING
        if any(edit.kind in kinds and names & words(edit.summary) for edit in made.edits):
            outcome = replace(outcome, plan=made)
    return _placed(outcome, names, cells) if deletes else outcome


def _placed(outcome: Outcome, names: set[str], cells: Sequence[NotebookCell]) -> Outcome:
    script = Script(CodeCell(cell.source, cell_id=cell.cell_id) for cell in cells)
    liveness = Liveness(script)
    users = [
        one
        for one in script.top
        if names & stored(one.node) or any(liveness.is_live_before(name, one) for name in names)
    ]
    if not users:
        return outcome
    if isinstance(users[-1].node, ast.Delete) and names <= stored(users[-1].node):
        return replace(outcome, code=None)  # the notebook has it already
    return replace(outcome, after_cell=users[-1].cell.cell.cell_id)
