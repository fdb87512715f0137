"""Activations that torch keeps for a backward pass that never comes."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from jupyter_memwatch.mistakes.base import (
    Blame,
    Diagnosis,
    Effect,
    Safety,
    Shrink,
    Suggestion,
    adding_beside,
    rewrite,
    rewriting,
)
from jupyter_memwatch.mistakes.checks.gradients import Gradients
from jupyter_memwatch.mistakes.evidence import Evidence, PlacedStep
from jupyter_memwatch.mistakes.example import Example, large
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.model import GRAPH
from jupyter_memwatch.peaks.steps import LARGE
from jupyter_memwatch.source.liveness import may_change
from jupyter_memwatch.source.names import Function, calls_in
from jupyter_memwatch.source.replace import Replacement, as_operand, inserting, replacing
from jupyter_memwatch.source.script import Statement, blocks_of
from jupyter_memwatch.text import format_size

_KEPT = large("list", length=90, item_type="torch.Tensor", graph_bytes=4 * 10**8, bytes=4 * 10**8)
_LOOP = "out = []\nfor x in data:\n  out.append(net(x))  # peak\n"
EXAMPLES = [
    Example(_LOOP, "with torch.no_grad():\n    for x in data:", out=_KEPT),
    Example(f"{_LOOP}  net(x).sum().backward()", "out.append(net(x).detach())", out=_KEPT),
    Example(f"{_LOOP}sum(out).backward()", None, out=_KEPT),
]

_TENSOR = "torch.Tensor"
# Without gradients, a TransformerEncoder writes zeros wherever the data at hand has padding.
_SKIPS_PADDING = r"src_key_padding_mask|\bTransformer(Encoder)?\("
# Each small result that is kept can land in a block that its batch has freed, and glibc then can't use
# that block for the next batch. Whether it does differs from run to run. This share of a graph may stay.
_SPLINTERED = 0.5
_ONE_PASS = 0.6  # of a forward pass's rise, what is guessed to stay without autograd


def check(site: Site) -> Iterator[Diagnosis]:
    if not (suggestions := _by_suspect(site.evidence).get(site.statement)):
        return
    holder = max(site.locals, key=lambda one: one.graph_bytes, default=None)
    if site.peak and holder and holder.length and holder.graph_bytes > site.peak.rise / 4:
        cause = (
            f"{holder.name} is filled with autograd on, so each item keeps its batch's activations: "
            f"{format_size(holder.graph_bytes)} or more."
        )
        yield Diagnosis(cause, suggestions, Blame.WASTE, names=(holder.name,))
    else:
        yield Diagnosis("Autograd is on, and keeps the activations.", suggestions)


@lru_cache(maxsize=1)
def _by_suspect(evidence: Evidence) -> dict[Statement, list[Suggestion]]:
    """Return the suggestions for each line that may have built a graph. Several lines can share one."""
    if not (suspects := list(dict.fromkeys(_suspects(evidence)))):
        return {}
    gradients = Gradients(evidence)
    units = {statement: gradients.widest_without(statement) for _, statement, _ in suspects}
    graphs = defaultdict[Statement | None, dict[PlacedStep, float]](dict)
    for placed, statement, graph in suspects:
        graphs[units[statement]][placed] = graph
    switches = {unit: _no_grad(evidence, unit, sizes) for unit, sizes in graphs.items() if unit}
    found = {line: [switch] if unit and (switch := switches[unit]) else [] for line, unit in units.items()}
    for placed, statement, graph in suspects:
        is_in_training = (unit := units[statement]) is None or not blocks_of(unit.node)
        if graph and is_in_training and (detach := _detach(evidence, gradients, placed, statement)):
            found[statement] = [detach]
    return found


def _no_grad(evidence: Evidence, unit: Statement, graphs: dict[PlacedStep, float]) -> Suggestion | None:
    torch = evidence.imports.alias("torch", unit)
    can_switch = unit.starts_line and unit.is_editable and not evidence.script.mentions(_SKIPS_PADDING)
    if not (torch and can_switch and (changes := _switched_off(unit, torch))):
        return None
    inside = [one for one in unit.cell.statements if unit in one.ancestors]
    inside = [] if isinstance(unit.node, Function) else inside
    text = f"Run {_title(unit)} under torch.no_grad()"
    edit = rewrite(unit, "no_grad", text, Safety.UNSURE, _effect(graphs), *changes)
    return replace(edit, claims=edit.claims.union(*map(adding_beside, inside), *map(rewriting, inside)))


def _suspects(evidence: Evidence) -> Iterator[tuple[PlacedStep, Statement, float]]:
    """Yield the statements that may have built a graph, with its size where that is known."""
    for placed in evidence.steps:
        for name, value in placed.after.values.items():
            old = placed.before.values.get(name)
            graph = value.graph_bytes - (old.graph_bytes if old else 0)
            for top in placed.statements if graph >= LARGE else ():
                yield from ((placed, one, graph) for one in _changing(evidence, top, name))
        if any(_is_switched_off(line) for line, _ in placed.stack):
            continue
        graph = max((value.graph_bytes for _, values in placed.stack for value in values.values()), default=0)
        is_forward = _is_forward(placed.step.call) and placed.rise >= LARGE
        for line, values in placed.stack if graph >= LARGE or is_forward else ():
            # Beside a backward pass, the graph is the training's own, unless this line keeps it.
            is_training = any(calls_in(one.node, "backward") for one in line.ancestors)
            if not is_training or any(
                values[name].graph_bytes for name in may_change(line.node) & values.keys()
            ):
                yield placed, line, graph
            for name, value in values.items():
                if line.scope and value.graph_bytes >= LARGE:
                    yield from ((placed, one, graph) for one in _changing(evidence, line.scope, name))


def _is_forward(call: str) -> bool:
    """Making a layer takes memory in torch.nn too."""
    return call.startswith("torch.nn.") and (
        call.endswith((".__call__", ".forward")) or ".functional." in call
    )


def _changing(evidence: Evidence, outer: Statement, name: str) -> Iterator[Statement]:
    """Yield the simple statements that compute something into a name."""
    for node in ast.walk(outer.node):
        computes = any(isinstance(part, ast.Call | ast.AugAssign) for part in ast.walk(node))
        if isinstance(node, ast.stmt) and not blocks_of(node) and computes and name in may_change(node):
            yield evidence.script.statements[node]


def _is_switched_off(statement: Statement) -> bool:
    around = (one.node for one in (statement, *statement.ancestors))
    headers = (
        part for one in around for key in ("items", "decorator_list") for part in getattr(one, key, ())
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


def _effect(graphs: dict[PlacedStep, float], only: str | None = None) -> Effect:
    shrinks, scales = [], {}
    for placed, graph in graphs.items():
        values, position = placed.after.values, placed.statements[-1].position
        kept = [name for name in placed.changes & values.keys() if values[name].graph_bytes >= LARGE]
        shrinks += [Shrink(position, name, {GRAPH: 0.0}) for name in kept if only in (None, name)]
        if not kept or placed.step.ran_out:
            left = max(0.05, 1 - graph / max(placed.step.rise, 1))
            scales[placed.index, "graph"] = left if graph else _ONE_PASS
    return Effect(shrinks=shrinks, scales=scales, may_stay=_SPLINTERED * max(graphs.values()))


def _detach(
    evidence: Evidence, gradients: Gradients, placed: PlacedStep, statement: Statement
) -> Suggestion | None:
    """Detach the losses or outputs that a training loop keeps, and with them their graphs."""
    match statement.node:
        case ast.AugAssign(target=ast.Name(id=name), op=ast.Add(), value=ast.Name() as kept):
            pass
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(id=name), "append"), [kept], [])):
            pass
        case _:
            return None
    scopes = (placed.after.values, *(values for _, values in placed.stack))
    holders = [values[name] for values in scopes if name in values]
    if not any(_TENSOR in (one.type, one.item_type) and one.graph_bytes for one in holders):
        return None
    if not statement.is_editable or gradients.reach_backward({name}, statement):
        return None
    effect = _effect({placed: max(one.graph_bytes for one in holders)}, only=name)
    change = replacing(statement, kept, f"{as_operand(statement, kept)}.detach()")
    return rewrite(statement, "detach", f"Detach what {name} keeps", Safety.UNSURE, effect, change)
