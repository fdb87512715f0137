"""`no_grad` and `detach`, where torch keeps activations for a backward pass that never comes."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jupyter_memwatch.mistakes.base import (
    Edit,
    Effect,
    Replacement,
    Safety,
    Shrink,
    adding_beside,
    as_operand,
    inserting,
    replacing,
    rewriting,
)
from jupyter_memwatch.mistakes.evidence import Evidence, Visit
from jupyter_memwatch.mistakes.gradients import Gradients
from jupyter_memwatch.model import GRAPH
from jupyter_memwatch.peaks.steps import LARGE
from jupyter_memwatch.source.liveness import may_change
from jupyter_memwatch.source.names import Function
from jupyter_memwatch.source.script import Statement, blocks_of

_TENSOR = "torch.Tensor"
# Without gradients, a TransformerEncoder writes zeros wherever the data at hand has padding.
_SKIPS_PADDING = r"src_key_padding_mask|\bTransformer(Encoder)?\("
_ONE_PASS = 0.6  # of a forward pass's rise, what is guessed to stay without autograd


def propose(evidence: Evidence) -> Iterator[Edit]:
    if not (suspects := list(dict.fromkeys(_suspects(evidence)))):
        return
    gradients = Gradients(evidence)
    units: dict[Statement, dict[Visit, float]] = {}
    for visit, statement, graph in suspects:
        if unit := gradients.widest_without(statement):
            units.setdefault(unit, {})[visit] = graph
        is_in_training = unit is None or not blocks_of(unit.node)
        if graph and is_in_training and (edit := _detach(evidence, gradients, visit, statement)):
            yield edit
    if evidence.script.mentions(_SKIPS_PADDING):
        return
    for unit, graphs in sorted(units.items(), key=lambda pair: not isinstance(pair[0].node, Function)):
        torch = evidence.imports.alias("torch", unit)
        if torch and unit.starts_line and unit.is_editable and (changes := _switched_off(unit, torch)):
            indented = (one for one in evidence.script.statements.values() if unit in one.ancestors)
            inside = () if isinstance(unit.node, Function) else indented
            yield Edit(
                kind="no_grad",
                summary=f"Run {_title(unit)} under torch.no_grad()",
                safety=Safety.UNSURE,
                at=unit,
                replacements=changes,
                effect=_effect(evidence, graphs),
                claims=rewriting(unit).union(*(adding_beside(one) | rewriting(one) for one in inside)),
                needs=adding_beside(unit),
            )


def _suspects(evidence: Evidence) -> Iterator[tuple[Visit, Statement, float]]:
    """Statements that may have built a graph, with its size where that is known."""
    for visit in evidence.visits:
        for name, value in visit.after.values.items():
            old = visit.before.values.get(name)
            graph = value.parts.get(GRAPH, 0) - (old.parts.get(GRAPH, 0) if old else 0)
            for top in visit.statements if graph >= LARGE else ():
                yield from ((visit, one, graph) for one in _changing(evidence, top, name))
        if any(_is_switched_off(line) for line, _ in visit.stack):
            continue
        graph = max(
            (value.parts.get(GRAPH, 0) for _, values in visit.stack for value in values.values()), default=0
        )
        is_forward = (visit.step.call or "").startswith("torch.nn") and visit.rise >= LARGE
        for line, values in visit.stack if graph >= LARGE or is_forward else ():
            yield visit, line, graph
            for name, value in values.items():
                if line.scope and value.parts.get(GRAPH, 0) >= LARGE:
                    yield from ((visit, one, graph) for one in _changing(evidence, line.scope, name))


def _changing(evidence: Evidence, outer: Statement, name: str) -> Iterator[Statement]:
    """The simple statements that compute something into a name."""
    for node in ast.walk(outer.node):
        computes = any(isinstance(part, ast.Call | ast.AugAssign) for part in ast.walk(node))
        if isinstance(node, ast.stmt) and not blocks_of(node) and computes and name in may_change(node):
            yield evidence.script.statements[node]


def _is_switched_off(statement: Statement) -> bool:
    around = (one.node for one in (statement, *statement.ancestors))
    headers = (
        part
        for node in around
        for part in (*getattr(node, "items", ()), *getattr(node, "decorator_list", ()))
    )
    return any(word in ast.unparse(part) for part in headers for word in ("no_grad", "inference_mode"))


def _switched_off(unit: Statement, torch: str) -> list[Replacement]:
    if isinstance(unit.node, ast.FunctionDef):
        offset = unit.cell.line_start(unit.node.lineno)  # below other decorators, such as staticmethod
        return [inserting(unit, offset, f"{unit.indent}@{torch}.no_grad()\n")]
    texts = (part for part in ast.walk(unit.node) if isinstance(part, ast.Constant | ast.JoinedStr))
    if unit.is_shown or not unit.ends_line or any(part.lineno != part.end_lineno for part in texts):
        return []
    step = "\t" if "\n\t" in unit.cell.text else "    "
    lines = unit.cell.lines[unit.first_line - 1 : unit.last_line]
    wrapped = "\n".join(step + line if line.strip() else line for line in lines).removesuffix("\r")
    start, end = unit.cell.line_start(unit.first_line), unit.cell.line_end(unit.last_line)
    return [Replacement(unit.cell.index, start, end, f"{unit.indent}with {torch}.no_grad():\n{wrapped}")]


def _title(unit: Statement) -> str:
    if isinstance(unit.node, Function):
        return f"{unit.node.name}()"
    names = sorted(may_change(unit.node))
    return "the loop" if blocks_of(unit.node) or not names else f"the line that makes {names[0]}"


def _effect(evidence: Evidence, graphs: dict[Visit, float], only: str | None = None) -> Effect:
    shrinks, scales = [], {}
    for visit, graph in graphs.items():
        names = {name for one in visit.statements for name in evidence.flows[one.position].changes}
        kept = [
            name
            for name in names & visit.after.values.keys()
            if visit.after.values[name].parts.get(GRAPH, 0) >= LARGE
        ]
        shrinks += [
            Shrink(visit.statements[-1].position, name, {GRAPH: 0.0}) for name in kept if only in (None, name)
        ]
        if not kept or visit.step.ran_out:
            scales[visit.index, "graph"] = (
                max(0.05, 1 - graph / max(visit.step.rise, 1)) if graph else _ONE_PASS
            )
    return Effect(shrinks=shrinks, scales=scales)


def _detach(evidence: Evidence, gradients: Gradients, visit: Visit, statement: Statement) -> Edit | None:
    """For a training loop that keeps its losses or outputs, and so their graphs."""
    match statement.node:
        case ast.AugAssign(target=ast.Name(id=name), op=ast.Add(), value=ast.Name() as kept):
            pass
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(id=name), "append"), [kept], [])):
            pass
        case _:
            return None
    holders = [
        values[name] for values in (visit.after.values, *(one for _, one in visit.stack)) if name in values
    ]
    if not any(_TENSOR in (one.type, one.item_type) and one.parts.get(GRAPH) for one in holders):
        return None
    if not statement.is_editable or gradients.reach_backward({name}, statement):
        return None
    return Edit(
        kind="detach",
        summary=f"Detach what {name} keeps",
        safety=Safety.UNSURE,
        at=statement,
        replacements=[replacing(statement, kept, f"{as_operand(statement, kept)}.detach()")],
        effect=_effect(evidence, {visit: max(one.parts.get(GRAPH, 0) for one in holders)}, only=name),
        claims=rewriting(statement),
    )
