"""Splits integers such as pixels first, and scales the parts, so that only one copy is ever in floats."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from jupyter_memwatch.mistakes.base import (
    WHOLE,
    Edit,
    Effect,
    Replacement,
    Safety,
    Shrink,
    adding_beside,
    as_value,
    has_comment,
    lines_after,
    replacing,
    rewriting,
)
from jupyter_memwatch.mistakes.ending import deleting
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.mistakes.makers import DTYPE, is_number
from jupyter_memwatch.model import FLOAT64
from jupyter_memwatch.peaks.steps import ARRAY, LARGE
from jupyter_memwatch.source.names import EVERY_NAME, called_name
from jupyter_memwatch.source.script import Statement

_SPLIT = "sklearn.model_selection.train_test_split"


def propose(evidence: Evidence) -> Iterator[Edit]:
    for statement, name, value in evidence.assignments():
        if statement.parent or has_comment(statement, value) or evidence.liveness.is_pinned(name, statement):
            continue
        match value:
            case ast.BinOp(left=left, op=ast.Div(), right=right) if is_number(right):
                raw, dtype = _without_cast(left)
            case _:
                continue
        share = _raw_share(evidence, statement, name, raw)
        if share and (found := _split(evidence, statement, name, raw)):
            split, parts = found
            divisor, numpy = statement.cell.code(right), evidence.imports.alias("numpy", split)
            cast = f".astype({statement.cell.code(dtype)})" if dtype else ""
            forms = {f"{{}}{cast} / {divisor}": True}
            if numpy and not cast:
                forms[f"{numpy}.divide({{}}, {divisor}, dtype={DTYPE})"] = False
            # The name would otherwise go on holding unscaled values, where the user expects scaled ones.
            ending = [] if name in parts else [f"del {name}"]
            for form, exact in forms.items():
                scaling = (f"{part} = {form.replace('{}', part, 1)}" for part in parts)
                yield Edit(
                    kind="scale-later",
                    summary=f"Split {name} first, and then scale its parts"
                    + ("" if exact else " to float32"),
                    safety=Safety.UNSURE if exact else Safety.CHANGES_VALUES,
                    at=statement,
                    replacements=[
                        _unscaled(statement, name, value, raw),
                        lines_after(split, *ending, *scaling),
                    ],
                    effect=_effect(evidence, statement, name, split, [] if exact else parts, share),
                    claims=rewriting(statement) | rewriting(split) | deleting(name, split),
                    needs=adding_beside(split),
                )


def _without_cast(node: ast.expr) -> tuple[ast.expr, ast.expr | None]:
    match node:
        case ast.Call(
            ast.Attribute(ast.Name() as inner, "astype"), [ast.Constant() | ast.Attribute() as dtype], []
        ):
            return inner, dtype
    return node, None


def _raw_share(evidence: Evidence, statement: Statement, name: str, raw: ast.expr) -> float:
    """The integers' size as a share of the floats', or 0 if they are not known to be narrow."""
    visit, scaled = evidence.own_visit(statement), evidence.value_after(name, statement)
    if visit is None or visit.step.ran_out or scaled is None or scaled.type != ARRAY or scaled.bytes < LARGE:
        return 0
    if isinstance(raw, ast.Name):
        before = evidence.value_before(raw.id, statement)
        share = before.visible / scaled.bytes if before and before.type == ARRAY else 1
    else:
        is_new_array = called_name(raw) in ("array", "stack", "load", "concatenate")
        share = max(1 / 8, visit.rise / scaled.bytes - 1) if is_new_array else 1
    return share if share <= 0.5 else 0


def _split(
    evidence: Evidence, statement: Statement, name: str, raw: ast.expr
) -> tuple[Statement, list[str]] | None:
    """The call of train_test_split that is the array's only use, and the names of its two parts."""
    watched = {name, getattr(raw, "id", name), EVERY_NAME}
    for later in evidence.script.top[statement.position + 1 :]:
        flow = evidence.flows[later.position]
        if not watched & (flow.reads | flow.binds) or _reads_only_shape(later, watched):
            continue
        match later.node:
            case ast.Assign([ast.Tuple([ast.Name(id=first), ast.Name(id=second), *_])], ast.Call() as call):
                mentions = [one for one in ast.walk(call) if isinstance(one, ast.Name) and one.id == name]
                is_sklearns = evidence.imports.meaning(call.func, later) == _SPLIT
                is_split = is_sklearns and mentions and mentions == call.args[:1]
                if name in (first, second):  # a rerun of the split's cell alone would scale it twice
                    is_finished = later.cell is statement.cell
                else:
                    is_finished = name not in flow.binds and not evidence.liveness.is_live_after(name, later)
                if is_split and is_finished and first != second and later.is_editable and later.ends_line:
                    return later, [first, second]
        break
    return None


def _reads_only_shape(statement: Statement, names: set[str]) -> bool:
    nodes = list(ast.walk(statement.node))
    shapes = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "shape"}
    shapes.update(*(node.args for node in nodes if isinstance(node, ast.Call) and called_name(node) == "len"))
    mentions = [node for node in nodes if isinstance(node, ast.Name) and node.id in names]
    return bool(mentions) and shapes.issuperset(mentions) and not statement.has_magic


def _unscaled(statement: Statement, name: str, value: ast.expr, raw: ast.expr) -> Replacement:
    is_alone = statement.starts_line and statement.ends_line
    rest = statement.cell.text[
        statement.cell.end(statement.node) : statement.cell.line_end(statement.last_line)
    ]
    if getattr(raw, "id", "") == name and is_alone and ";" not in rest:
        return replacing(statement, statement.node, f"# {name} is scaled after the split")
    return replacing(statement, value, as_value(statement, raw))


def _effect(
    evidence: Evidence, statement: Statement, name: str, split: Statement, narrowed: list[str], share: float
) -> Effect:
    visit, scaled = evidence.visit_of(split), evidence.value_after(name, statement)
    assert scaled
    shrinks = [Shrink(statement.position, name, {WHOLE: share})]
    shrinks += [Shrink(split.position, part, {FLOAT64: 0.5}) for part in narrowed]
    is_deleted = name not in evidence.flows[split.position].binds
    effect = Effect(shrinks=shrinks, releases=[(split.position + 1, name)] if is_deleted else [])
    if visit and visit.step.ran_out:
        return replace(effect, scales={(visit.index, "parts"): (0.5 if narrowed else 1) / share})
    return replace(effect, cuts={(visit.index, "parts"): -share * scaled.bytes} if visit else {})
