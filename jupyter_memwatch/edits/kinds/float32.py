"""float32 where an array of float64 is made."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from jupyter_memwatch.edits.edit import (
    Edit,
    Effect,
    Replacement,
    Safety,
    Shrink,
    adding_beside,
    lines_after,
    replacing,
    rewriting,
)
from jupyter_memwatch.edits.evidence import Evidence, Visit
from jupyter_memwatch.edits.kinds.makers import DTYPE, Makers
from jupyter_memwatch.edits.liveness import may_change
from jupyter_memwatch.edits.names import stored, uses
from jupyter_memwatch.edits.script import Statement, blocks_of
from jupyter_memwatch.edits.steps import ARRAY, FLOAT64, LARGE, Value
from jupyter_memwatch.text import listing

_HALF = {FLOAT64: 0.5}


def propose(evidence: Evidence) -> Iterator[Edit]:
    for statement in evidence.script.statements.values():
        if isinstance(statement.node, ast.Assign) and statement.is_editable:
            yield from _where_named(evidence, statement, statement.node)
    for visit in evidence.visits:
        yield from _wherever_made(evidence, visit)


def _where_named(evidence: Evidence, statement: Statement, node: ast.Assign) -> Iterator[Edit]:
    makers = Makers(statement, evidence.script)
    for name, value in _pairs(node):
        direct = makers.narrowed(value) if value else None
        if statement.parent:
            is_sure = bool(value and makers.is_float64(value))
            effect = _at_peaks(evidence, statement, name, is_direct=bool(direct), is_sure=is_sure)
        else:
            effect = _at_top_level(evidence, statement, name, value, is_direct=bool(direct))
        if effect and value:
            change = direct or replacing(statement, value, makers.converted(value))
            yield _edit(name, [statement], [change], effect, claims=ast.walk(value))
        elif effect and statement.ends_line:
            change = lines_after(statement, f"{name} = {name}.astype({DTYPE})")
            yield _edit(name, [statement], [change], effect, claims=())


def _pairs(node: ast.Assign) -> list[tuple[str, ast.expr | None]]:
    """Each name that is bound, with its own expression if it has one."""
    match node.targets, node.value:
        case [ast.Name(id=name)], value:
            return [(name, value)]
        case [ast.Tuple(elts=targets)], value:
            values: Sequence[ast.expr | None] = [None] * len(targets)
            is_starred = any(isinstance(one, ast.Starred) for one in ast.walk(node))
            if isinstance(value, ast.Tuple) and len(value.elts) == len(targets) and not is_starred:
                values = value.elts
            return [
                (one.id, own) for one, own in zip(targets, values, strict=True) if isinstance(one, ast.Name)
            ]
    return []


def _at_top_level(
    evidence: Evidence, statement: Statement, name: str, value: ast.expr | None, *, is_direct: bool
) -> Effect | None:
    visit, made = evidence.own_visit(statement), evidence.value_after(name, statement)
    if visit and visit.step.ran_out:
        is_halved = is_direct and value and _widens(value, visit.before.values)
        return _scaled(evidence, {visit: 0.5}) if is_halved else None
    if made is None or not _is_wide(made):
        return None
    shrinks = [Shrink(statement.position, name, _HALF, at_once=is_direct)]
    if is_direct:
        return Effect(shrinks=shrinks)
    if visit is None or made.visible < 0.9 * made.bytes:  # a view, which converting would turn into a copy
        return None
    kept = max(visit.step.ram.end - visit.step.ram.start, made.bytes)
    return Effect(shrinks=shrinks, cuts={(visit.index, "astype"): min(0, visit.rise - kept - made.bytes / 2)})


def _widens(node: ast.expr, values: Mapping[str, Value]) -> bool:
    """For a statement that never finished: whether it turns large data of another type into floats."""
    inputs = [values[name] for name in uses(node).now & values.keys()]
    if isinstance(node, ast.BinOp):
        return any(one.type == ARRAY and "int" in one.dtype for one in inputs)
    is_conversion = isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("toarray", "transform"))
    return is_conversion and not any(one.dtype == "float32" or one.needs_float64 for one in inputs)


def _at_peaks(
    evidence: Evidence, statement: Statement, name: str, *, is_direct: bool, is_sure: bool
) -> Effect | None:
    """For an array made in a function or a loop: the later peaks there that it was a part of."""
    factors, cuts = dict[Visit, float](), dict[tuple[int, str], float]()
    for visit, line, values in evidence.peaks_in(statement.scope):
        if line.position != statement.position or line.first_line <= statement.last_line:
            continue
        between = [
            one
            for one in evidence.script.statements.values()
            if one.position == line.position and statement.last_line < one.first_line < line.first_line
        ]
        derived = {name}
        for one in between:
            derived |= may_change(one.node) if derived & uses(one.node).now else set()
        wide = {one: values[one].bytes for one in derived & values.keys() if _is_wide(values[one])}
        if not is_sure and (name not in wide or name in stored(*(one.node for one in between))):
            continue
        if used := sum(size for one, size in wide.items() if evidence.liveness.is_live_before(one, line)):
            factors[visit] = _factor(visit, used) + (0 if is_direct else 0.25)
        else:  # a `del` would free the same bytes
            cuts |= {(visit.index, f"del {one}"): size / 2 for one, size in wide.items()}
    return replace(_scaled(evidence, factors), cuts=cuts) if factors or cuts else None


def _wherever_made(evidence: Evidence, visit: Visit) -> Iterator[Edit]:
    """For float64 that is appended, returned or passed on as it is made, such as `images.append(a / 255)`."""
    made = {name for one in visit.statements for name in evidence.flows[one.position].changes}
    kept = {
        name: value for name, value in visit.after.values.items() if name in made and not visit.step.ran_out
    }
    kept = {name: value for name, value in kept.items() if value.parts.get(FLOAT64, 0) >= LARGE}
    local = {name: value for line, values in visit.stack if line.scope for name, value in values.items()}
    local = {name: value for name, value in local.items() if value.dtype == FLOAT64 and value.bytes >= LARGE}
    if any(value.needs_float64 for value in kept.values()):
        return
    # With no float64 to show for it, only the lines of the peak itself can be to blame.
    is_seen = bool(kept or local or visit.step.ran_out)
    lines = evidence.reached_from(visit) if is_seen else list(dict(visit.stack))
    code = [one for one in lines if one.is_editable and not blocks_of(one.node) and (is_seen or one.scope)]
    found = [(one, *pair) for one in code for pair in Makers(one, evidence.script).within(one.node)]
    if not found:
        return
    if kept:
        effect = Effect(shrinks=[Shrink(visit.statements[-1].position, name, _HALF) for name in kept])
    else:
        wide = sum(value.bytes for value in local.values()) or visit.step.rise // 4
        effect = _scaled(evidence, {visit: 0.5 if visit.step.ran_out else _factor(visit, wide)})
    statements, nodes, changes = zip(*found, strict=True)
    subject = listing(sorted(kept or local)) or "the new arrays"
    yield _edit(
        subject, statements, changes, effect, claims=(part for node in nodes for part in ast.walk(node))
    )


def _factor(visit: Visit, wide: int) -> float:
    """A statement mostly makes one more array of the size that it reads."""
    return 1 - 0.5 * min(1, 2 * wide / max(visit.step.rise, 1))


def _scaled(evidence: Evidence, factors: Mapping[Visit, float]) -> Effect:
    shrinks = [
        Shrink(visit.statements[-1].position, name, _HALF, at_once=False)
        for visit in factors
        for one in visit.statements
        for name in evidence.flows[one.position].changes
    ]
    return Effect(
        scales={(visit.index, "float32"): factor for visit, factor in factors.items()}, shrinks=shrinks
    )


def _edit(
    subject: str,
    statements: Sequence[Statement],
    changes: Sequence[Replacement],
    effect: Effect,
    claims: Iterable[ast.AST],
) -> Edit:
    expressions: frozenset[Hashable] = frozenset(node for node in claims if isinstance(node, ast.expr))
    return Edit(
        kind="float32",
        summary=f"Make {subject} float32",
        safety=Safety.CHANGES_VALUES,
        at=statements[0],
        replacements=changes,
        effect=effect,
        claims=expressions,
        needs=frozenset().union(*map(rewriting, statements), *map(adding_beside, statements)),
    )


def _is_wide(value: Value) -> bool:
    return (value.type, value.dtype) == (ARRAY, FLOAT64) and value.bytes >= LARGE and not value.needs_float64
