"""Whether anything but its own name would notice that an object ends early, or changes in place."""

from __future__ import annotations

import ast

from jupyter_memwatch.mistakes.base import Safety
from jupyter_memwatch.mistakes.checks.origins import REDUCTIONS, is_new, may_be_view
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.source.names import EVERY_NAME, called_name, stored, surely_run
from jupyter_memwatch.source.script import Statement, blocks_of

_FACTS = {"shape", "dtype", "ndim", "size", "nbytes"}
# Only globals are surveyed, so elsewhere the source must rule out objects that act when they end.
_MAY_ACT_AT_END = r"memmap|mmap|[Tt]emp(file|orary)"


def safety_of_consuming(evidence: Evidence, name: str, statement: Statement) -> Safety | None:
    """Return how sure it is that only this name sees its array when a statement begins, or None if not.

    The record shows who shared it on this data. Only the source can show that nothing does on any.
    """
    if evidence.liveness.is_pinned(name, statement) or not may_end_early(evidence, name, statement):
        return None
    maker, value, sharers = origin(evidence, name, statement)
    is_sure = maker and value and not sharers and is_new(evidence, value, maker)
    if statement.parent:
        return safety_of_unread(evidence) if is_sure else None
    if not _was_unshared(evidence, name, statement) or (value and may_be_view(value)):
        return None
    if any(_shares_on_some_data(name, one.node) for one in sharers):
        return None
    if not is_sure:
        return Safety.UNSURE
    is_same_cell = maker and maker.cell is statement.cell
    return max(safety_of_unread(evidence), Safety.EXACT if is_same_cell else Safety.RUN_ALL)


def origin(
    evidence: Evidence, name: str, statement: Statement
) -> tuple[Statement | None, ast.expr | None, list[Statement]]:
    """Return the line above that bound a name, the expression, and the lines since that may share it."""
    sharers = list[Statement]()
    for one in evidence.script.back_from(statement):
        node = one.node
        if one.cell.cell.may_stop and name in stored(node):
            break
        match node:
            case ast.Assign(targets=[ast.Name(id=target)], value=value) if target == name:
                return one, value, sharers
            case ast.AugAssign(target=ast.Name(id=target), value=value) if target == name:
                node = ast.Expr(value)
        if stored(node) & {name, EVERY_NAME}:
            break
        if may_share(evidence, name, node):
            sharers.append(one)
    return None, None, sharers


def _was_unshared(evidence: Evidence, name: str, statement: Statement) -> bool:
    """Tell whether the record shows that only this name saw its memory when a top-level statement began."""
    for earlier in evidence.script.back_from(statement):
        placed = evidence.step_of(earlier)
        if placed and placed.step.heap and placed.statements[-1] is earlier:
            return name in placed.after.values and placed.after.values[name].is_private
        if stored(earlier.node) & {name, EVERY_NAME} or may_share(evidence, name, earlier.node):
            break
    return False


def _shares_on_some_data(name: str, node: ast.stmt) -> bool:
    """Tell whether a statement that left the array unshared this time might not another time."""
    if blocks_of(node):
        return True
    mentions = {one for one in ast.walk(node) if isinstance(one, ast.Name) and one.id == name}
    is_conditional = not mentions.issubset(surely_run(node))
    return is_conditional or (isinstance(node, ast.Assign) and may_be_view(node.value))


def may_share(evidence: Evidence, name: str, node: ast.AST) -> bool:
    """Tell whether code may give anything else a view of a name's array."""
    harmless: set[ast.AST] = set()
    for part in ast.walk(node):
        if (isinstance(part, ast.Attribute) and part.attr in _FACTS) or (
            isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store)
        ):
            harmless.add(part.value)
        elif isinstance(part, ast.Call) and called_name(part) in REDUCTIONS | {"copy"}:
            owner = getattr(part.func, "value", part)
            harmless.add(owner.value if isinstance(owner, ast.Subscript) else owner)
        elif isinstance(part, ast.Call) and called_name(part) in ("len", "print"):
            harmless.update(one.value if isinstance(one, ast.Subscript) else one for one in part.args)
        elif isinstance(part, ast.BinOp) and isinstance(part.right, ast.Constant):  # the result is new
            harmless.add(part.left.value if isinstance(part.left, ast.Subscript) else part.left)
    mentions = [part for part in ast.walk(node) if isinstance(part, ast.Name) and part.id == name]
    reads = evidence.liveness.reads(node)
    indirect = evidence.liveness.through_calls(reads - {name}) if mentions else reads
    return bool(indirect & {name, EVERY_NAME}) or not harmless.issuperset(mentions)


def may_end_early(evidence: Evidence, name: str, at: Statement) -> bool:
    """Tell whether nothing would notice that an object ends: no finalizer, weak reference or memory map."""
    if evidence.watches_ends or (at.parent and evidence.script.mentions(_MAY_ACT_AT_END)):
        return False
    return at.scope is not None or name not in evidence.acting_at_end


def safety_of_unread(evidence: Evidence) -> Safety:
    """Return how sure it is that a name which no code is seen to read is not read."""
    return Safety.UNSURE if evidence.liveness.has_unseen_readers else Safety.EXACT


def safety_of_deleting(evidence: Evidence, name: str, beside: Statement) -> Safety:
    """Return the safety of a `del` next to a statement, past the name's last use."""
    can_rerun = beside.scope or evidence.liveness.is_within_cells(name, beside)
    return max(safety_of_unread(evidence), Safety.EXACT if can_rerun else Safety.RUN_ALL)
