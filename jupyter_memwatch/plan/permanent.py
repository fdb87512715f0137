"""How a fix that was made in the running kernel can be made to hold for later runs."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace

from jupyter_memwatch.messages import NotebookCell, Outcome, Plan
from jupyter_memwatch.source.liveness import Liveness
from jupyter_memwatch.source.names import stored
from jupyter_memwatch.source.script import CodeCell, Script

_KINDS = {"free": ("del",), "float32": ("float32", "dtype")}  # of the edits that do what a fix does


def made_permanent(outcome: Outcome, cells: Sequence[NotebookCell], plan: Callable[[], Plan]) -> Outcome:
    """Add the plan if one of its edits does what the fix did. Place a `del` below the last use."""
    action = outcome.action
    if not (outcome.ok and outcome.code and cells and action and action.name in _KINDS):
        return outcome
    names, made = set(action.arguments), plan()
    if any(edit.kind in _KINDS[action.name] and names.intersection(edit.names) for edit in made.edits):
        outcome = replace(outcome, plan=made)
    return _placed(outcome, names, cells) if action.deletes_variables else outcome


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
