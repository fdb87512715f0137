"""Arithmetic that makes a new array, though nothing else sees the old one or needs its values."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from jupyter_memwatch.mistakes.base import Diagnosis, Effect, Safety, rewrite
from jupyter_memwatch.mistakes.checks.origins import (
    OPERATORS,
    UFUNCS,
    is_inexact,
    is_numpys,
    is_real_array,
    keeps_form,
)
from jupyter_memwatch.mistakes.checks.sharing import origin, safety_of_consuming, safety_of_deleting
from jupyter_memwatch.mistakes.evidence import Evidence, PlacedStep
from jupyter_memwatch.mistakes.example import FLOATS, Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.model import Value
from jupyter_memwatch.peaks.steps import ARRAY, LARGE
from jupyter_memwatch.source.names import EVERY_NAME, called_name
from jupyter_memwatch.source.replace import as_value, has_comment
from jupyter_memwatch.source.script import Statement

EXAMPLES = [
    Example("X = np.ones((n, 9))\nX = X - X.mean(0)", "X -= X.mean(0)", X=FLOATS),
    Example("X = np.ones((n, 9))\nkept = X\nX = X * 2", None, X=replace(FLOATS, is_private=False)),
    Example("def f(X):\n  X = X * 2  # peak\n  return X\nf(a)", None, X=FLOATS),  # the caller would see it
]


@dataclass(frozen=True)
class _Chain:
    """`name = np.log1p(source - a) / b`, with its operations innermost first."""

    statement: Statement
    name: str
    source: str
    operations: Sequence[ast.expr]

    @property
    def has_fixed_form(self) -> bool:
        """Tell whether no operand can change the array's type, shape or order, whatever the data."""
        operands = (one for operation in self.operations for one in _operands(operation))
        return all(keeps_form(one, self.source, self.statement) for one in operands)


def check(site: Site) -> Iterator[Diagnosis]:
    if site.assignment is None:
        return
    evidence, statement, (name, value) = site.evidence, site.statement, site.assignment
    chain = _chain(statement, name, value, evidence.imports.alias("numpy", statement))
    if chain is None or statement.indent is None or has_comment(statement, statement.node):
        return
    seen = dict(_sightings(evidence, chain))
    if not seen or (form := _safety_of_form(evidence, chain)) is None:
        return
    is_finished = chain.source == name or chain.source in evidence.liveness.ending_after(statement)
    consuming = safety_of_consuming(evidence, chain.source, statement) if is_finished else None
    reuses = consuming is not None
    if not (reuses or (len(chain.operations) > 1 and not statement.parent)):
        return
    if (lines := _lines(evidence, chain, reuses=reuses)) is None:
        return
    separator = f"\n{statement.indent}" if statement.starts_line and statement.ends_line else "; "
    moved = chain.source if reuses and chain.source != name else ""
    levels = [form, _safety_of_new_array(evidence, chain) if consuming is None else consuming]
    levels += [safety_of_deleting(evidence, chain.source, statement)] if moved else []
    cuts = {(one.index, "in place"): _saving(chain, one, old, reuses=reuses) for one, old in seen.items()}
    effect = Effect(cuts=cuts, reuses=[(statement.position, moved)] if moved and not statement.scope else [])
    text = f"Compute {name} in place" + (f", in the memory of {moved}" if moved else "")
    change = site.replace(site.node, separator.join(lines))
    suggestion = rewrite(statement, "in-place", text, max(levels), effect, change, ends=moved)
    yield Diagnosis(f"The line makes a copy of {chain.source}.", [suggestion])


def _safety_of_form(evidence: Evidence, chain: _Chain) -> Safety | None:
    """Return how sure it is that the result has the array's type, shape and order, or None if unsafe."""
    maker, value, _ = origin(evidence, chain.source, chain.statement)
    functions = {called_name(one) for one in chain.operations} - {""}
    is_real = maker and value and is_real_array(evidence, value, maker)
    holds_floats = maker and value and is_inexact(evidence, value, maker)
    if not chain.statement.parent:
        # Of complex numbers, abs() gives real ones, so a result of the same type says nothing of the steps.
        if not chain.has_fixed_form:
            return None if "abs" in functions else Safety.UNSURE
        return Safety.EXACT if is_real or (holds_floats and "abs" not in functions) else Safety.UNSURE
    if is_real:
        return Safety.EXACT
    # Another call may bring a number, which can't be an `out`, or a frame or a tensor.
    if functions or not holds_floats:
        return None
    is_sure = maker and isinstance(value, ast.BinOp) and is_numpys(evidence, value, maker)
    return Safety.EXACT if is_sure else Safety.UNSURE


def _safety_of_new_array(evidence: Evidence, chain: _Chain) -> Safety:
    """Return the safety where the first operation makes the array that the others work on."""
    # In a rerun of the cell alone, a later line may have given the name another type.
    maker = origin(evidence, chain.source, chain.statement)[0]
    is_same_cell = maker and maker.cell is chain.statement.cell
    is_rebound = any(evidence.is_bound_after(one, chain.statement) for one in (chain.source, EVERY_NAME))
    return Safety.RUN_ALL if is_rebound and not is_same_cell else Safety.EXACT


def _chain(statement: Statement, name: str, node: ast.expr, numpy: str | None) -> _Chain | None:
    operations: list[ast.expr] = []
    while not isinstance(node, ast.Name):
        operations.insert(0, node)
        match node:
            case ast.BinOp(left=inner, op=operator) if type(operator) in OPERATORS:
                node = inner
            case ast.Call(ast.Attribute(ast.Name(id=module), function), [inner, *rest], []):
                if module != numpy or UFUNCS.get(function) != len(rest):
                    return None
                node = inner
            case _:
                return None
    return _Chain(statement, name, node.id, operations) if operations else None


def _operands(operation: ast.expr) -> list[ast.expr]:
    return [operation.right] if isinstance(operation, ast.BinOp) else getattr(operation, "args", [])[1:]


def _lines(evidence: Evidence, chain: _Chain, *, reuses: bool) -> list[str] | None:
    """Without `reuses`, the first operation makes a new array, and the others work on that."""
    statement, target = chain.statement, chain.source if reuses else chain.name
    code = {one: as_value(statement, one) for operation in chain.operations for one in _operands(operation)}
    lines = []
    for operand in (one for operation in chain.operations[1:] for one in _operands(operation)):
        if evidence.liveness.reads(operand) & {chain.source, chain.name, EVERY_NAME}:
            # It would see the changed values, so it is worked out first.
            early = f"{chain.source}_{called_name(operand) or 'scale'}"
            is_taken = evidence.script.mentions(rf"\b{early}\b") or early in code.values()
            if is_taken or not keeps_form(operand, chain.source):
                return None
            lines.append(f"{early} = {code[operand]}")
            code[operand] = early
    if not reuses:
        lines.append(f"{target} = {as_value(statement, chain.operations[0])}")
    for operation in chain.operations[0 if reuses else 1 :]:
        operands = [code[one] for one in _operands(operation)]
        if isinstance(operation, ast.BinOp):
            lines.append(f"{target} {OPERATORS[type(operation.op)]}= {operands[0]}")
        elif isinstance(operation, ast.Call):
            arguments = ", ".join([target, *operands, f"out={target}"])
            lines.append(f"{target} = {ast.unparse(operation.func)}({arguments})")
    return lines if target == chain.name else [*lines, f"{chain.name} = {target}", f"del {target}"]


def _sightings(evidence: Evidence, chain: _Chain) -> Iterator[tuple[PlacedStep, Value]]:
    """Yield the peaks at this statement, if it is sure to leave the array's type and shape as they are."""
    statement, source = chain.statement, chain.source
    if statement.parent:
        for placed, values in evidence.peaks_at(statement):
            if source in values and _is_float_array(values[source]) and chain.has_fixed_form:
                yield placed, values[source]
        return
    own, old = evidence.own_step(statement), evidence.value_before(source, statement)
    if own is None or old is None or not _is_float_array(old):
        return
    new = own.step.heap.values.get(chain.name) if own.step.heap else None
    is_same = new and _form(new) == _form(old)
    if is_same or chain.has_fixed_form:
        yield own, old


def _form(value: Value) -> tuple[object, ...]:
    return value.type, value.dtype, value.shape, value.order


def _saving(chain: _Chain, placed: PlacedStep, old: Value, *, reuses: bool) -> float:
    """Estimate the saving. What is left is the new array, if there is one, or the copy that std() makes."""
    has_spread = any(called_name(node) in ("std", "var") for node in ast.walk(chain.operations[-1]))
    left = old.visible if has_spread or not reuses else 0
    if chain.statement.parent:  # other lines have their share of the rise
        return old.visible * min(len(chain.operations), 2) - left
    return max(0, placed.rise - left)


def _is_float_array(value: Value) -> bool:
    return value.type == ARRAY and value.dtype.startswith("float") and value.bytes >= LARGE
