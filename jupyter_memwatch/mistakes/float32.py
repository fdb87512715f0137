"""float32 where an array of float64 is made."""

from __future__ import annotations

import ast
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from jupyter_memwatch.mistakes.base import (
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
from jupyter_memwatch.mistakes.evidence import Evidence, Visit
from jupyter_memwatch.mistakes.in_place import keeps_form
from jupyter_memwatch.mistakes.makers import DTYPE, Makers
from jupyter_memwatch.model import FLOAT64, Value
from jupyter_memwatch.peaks.steps import ARRAY, LARGE
from jupyter_memwatch.source.liveness import may_change, root_name
from jupyter_memwatch.source.names import Function, called_name, parameters, stored, uses
from jupyter_memwatch.source.script import Statement, blocks_of
from jupyter_memwatch.text import listing

_HALF = {FLOAT64: 0.5}
_NARROW_INTEGERS = ("bool", "int8", "uint8", "int16", "uint16")  # float32 holds every one of these
_WRITERS = ("fill", "put", "putmask", "place", "copyto", "itemset", "at", "read_direct")
# numpy adds rows one by one, so down this many rows a float32 sum is far off.
_TALL = 2**20
_SUMS_ALONG_AN_AXIS = r"(mean|sum|std|var|average)\(\s*[^)\s]"

_Writes = Mapping[str, Sequence[Statement]]


def propose(evidence: Evidence) -> Iterator[Edit]:
    writes = _writes(evidence)
    for statement in evidence.script.statements.values():
        if isinstance(statement.node, ast.Assign) and statement.is_editable:
            yield from _where_named(evidence, statement, statement.node, writes)
    for visit in evidence.visits:
        yield from _wherever_made(evidence, visit, writes)


def _writes(evidence: Evidence) -> _Writes:
    """Find the statements that put new values into an array, which no check of it has seen."""
    writes = defaultdict[str, list[Statement]](list)
    for statement in evidence.script.statements.values():
        for node in () if blocks_of(statement.node) else ast.walk(statement.node):
            match node:
                case ast.Subscript(ctx=ast.Store()):
                    targets: list[ast.expr] = [node]
                case ast.AugAssign(target=target, value=value) if not keeps_form(value, root_name(target)):
                    targets = [target]
                case ast.keyword(arg="out", value=target):
                    targets = [target]
                case ast.Call() if called_name(node) in _WRITERS:
                    targets = [node.func, *node.args[:1]]
                case _:
                    continue
            for target in targets:
                writes[root_name(target)].append(statement)
    return dict(writes)


def _is_written_after(name: str, statement: Statement, writes: _Writes) -> bool:
    if statement.scope:
        return any(statement.scope in one.ancestors for one in writes.get(name, ()))
    return any(one.scope or one.position >= statement.position for one in writes.get(name, ()))


def _needs_float64(evidence: Evidence, name: str, statement: Statement) -> bool:
    """Tell whether any sighting of a global, from this top-level statement on, speaks against float32."""
    seen = list(evidence.sightings(name, statement))
    is_tall = any(one.type == ARRAY and math.prod((one.shape or ())[:-1]) > _TALL for one in seen)
    return any(one.needs_float64 for one in seen) or (
        is_tall and evidence.script.mentions(_SUMS_ALONG_AN_AXIS)
    )


def _where_named(
    evidence: Evidence, statement: Statement, node: ast.Assign, writes: _Writes
) -> Iterator[Edit]:
    makers = Makers(statement, evidence)
    for name, value in _pairs(node):
        if _is_written_after(name, statement, writes):
            continue
        direct = makers.narrowed(value) if value else None
        if statement.parent:
            is_sure = bool(value and makers.is_float64(value))
            effect = _at_peaks(evidence, statement, name, is_direct=bool(direct), is_sure=is_sure)
            if effect and not is_sure and _has_several_callers(evidence, statement):
                continue
        else:
            effect = _at_top_level(evidence, statement, name, value, is_direct=bool(direct))
        if effect and value:
            change = direct or replacing(statement, value, makers.converted(value))
            yield _edit(name, [statement], [change], effect, claims=ast.walk(value))
        elif effect and statement.ends_line:
            change = lines_after(statement, f"{name} = {name}.astype({DTYPE})")
            yield _edit(name, [statement], [change], effect, claims=())


def _has_several_callers(evidence: Evidence, statement: Statement) -> bool:
    """Tell whether a line may also get other kinds of data than it had at the peak."""
    function = statement.scope.node if statement.scope else None
    if not isinstance(function, Function) or not parameters(function) - {"self"}:
        return False
    nodes = (node for one in evidence.script.top for node in ast.walk(one.node))
    return sum(called_name(node) == function.name for node in nodes) > 1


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
    if made is None or not _is_wide(made) or _needs_float64(evidence, name, statement):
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
        return any(one.type == ARRAY and one.dtype in _NARROW_INTEGERS for one in inputs)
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


def _wherever_made(evidence: Evidence, visit: Visit, writes: _Writes) -> Iterator[Edit]:
    """For float64 that is appended, returned or passed on as it is made, such as `images.append(a / 255)`."""
    made = {name for one in visit.statements for name in evidence.flows[one.position].changes}
    kept = {
        name: value for name, value in visit.after.values.items() if name in made and not visit.step.ran_out
    }
    kept = {name: value for name, value in kept.items() if value.parts.get(FLOAT64, 0) >= LARGE}
    local = {name: value for line, values in visit.stack if line.scope for name, value in values.items()}
    local = {name: value for name, value in local.items() if value.dtype == FLOAT64 and value.bytes >= LARGE}
    last = visit.statements[-1]
    later = (one for name in kept for one in writes.get(name, ()) if one.position > last.position)
    if any(later) or any(_needs_float64(evidence, name, last) for name in kept):
        return
    # With no float64 to show for it, only the lines of the peak itself can be to blame.
    is_seen = bool(kept or local or visit.step.ran_out)
    lines = evidence.reached_from(visit) if is_seen else list(dict(visit.stack))
    code = [one for one in lines if one.is_editable and not blocks_of(one.node) and (is_seen or one.scope)]
    if not kept:  # nothing has checked what they were filled with
        code = [
            one for one in code if not any(_is_written_after(name, one, writes) for name in stored(one.node))
        ]
    found = [(one, *pair) for one in code for pair in Makers(one, evidence).within(one.node)]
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
