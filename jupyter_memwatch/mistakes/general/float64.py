"""An array that is made as float64, where float32 would hold its values."""

from __future__ import annotations

import ast
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from jupyter_memwatch.mistakes.base import (
    Diagnosis,
    Effect,
    Safety,
    Shrink,
    Suggestion,
    adding_beside,
    rewrite,
    rewriting,
)
from jupyter_memwatch.mistakes.checks.makers import DTYPE, TRANSFORMERS, Makers
from jupyter_memwatch.mistakes.checks.origins import keeps_form
from jupyter_memwatch.mistakes.evidence import Evidence, PlacedStep, Values
from jupyter_memwatch.mistakes.example import FLOATS, Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.model import FLOAT64, Value
from jupyter_memwatch.peaks.steps import ARRAY, LARGE
from jupyter_memwatch.source.liveness import may_change, root_name
from jupyter_memwatch.source.names import Function, all_nodes, called_name, parameters, stored, uses
from jupyter_memwatch.source.replace import Replacement, lines_after, replacing
from jupyter_memwatch.source.script import CodeCell, Script, Statement, blocks_of
from jupyter_memwatch.text import listing

_KEYS = replace(FLOATS, needs_float64=True)
EXAMPLES = [
    Example("X = raw / 255", 'X = np.divide(raw, 255, dtype="float32")', X=FLOATS),
    Example("X = raw / 127.5 - 1", 'X = np.divide(raw, 127.5, dtype="float32") - 1', X=FLOATS),
    Example("X = np.loadtxt(path)", 'X = np.loadtxt(path, dtype="float32")', X=FLOATS),
    Example("X = rng.random(n)", 'X = rng.random(n).astype("float32")', X=FLOATS),  # dtype= draws others
    Example("tf.random.uniform(shape, dtype='float64')  # peak", None),
    Example("X = np.zeros(n)\nX[0] = stamp", None, X=FLOATS),
    Example("X = np.loadtxt(path)", None, X=_KEYS),
]

_HALF = {FLOAT64: 0.5}
_NARROW_INTEGERS = ("bool", "int8", "uint8", "int16", "uint16")  # float32 holds every one of these
_WRITERS = ("fill", "put", "putmask", "place", "copyto", "itemset", "at", "read_direct")
# numpy adds rows one by one, so down this many rows a float32 sum is far off.
_TALL = 2**20
_SUMS_ALONG_AN_AXIS = r"(mean|sum|std|var|average)\(\s*[^)\s]"
_READ_BY_MAKERS = rf"\b(numpy|polars|pyarrow|xarray)\b|import \*|{TRANSFORMERS}"


def check(site: Site) -> Iterator[Diagnosis]:
    evidence, statement, placed = site.evidence, site.statement, site.evidence.step_of(site.statement)
    found = list(_where_named(evidence, statement))
    if placed and placed.statements[0] is statement:
        found += _wherever_made(evidence, placed)
    return (Diagnosis("float64 takes twice the memory of float32.", [one]) for one in found)


def never_made(evidence: Evidence, statement: Statement, *, is_array: bool) -> Suggestion | None:
    """Return the edit for an assignment that led to float64, with no need for a step.

    `is_array` says that the statement's own result is known to be a numpy array of float64.
    """
    makers, changes = Makers(statement, evidence), {}
    for name, value in _pairs(evidence, statement):
        if value and (is_array or makers.is_float64(value)) and (change := makers.narrowed(value)):
            changes[name] = change
    if not changes or any(_needs_float64(evidence, name, statement) for name in changes):
        return None
    return _edit(listing(list(changes)), [statement], list(changes.values()), Effect(), claims=())


def bearing_on(names: set[str], sources: Sequence[str]) -> set[str]:
    """Pick the other cells that `never_made` must see. It runs after most cells, so it can't read all."""
    summing = [one for one in sources if _outline(one).sums][:1]
    return {*summing, *(one for one in sources if _outline(one).sets_up or names & _outline(one).writes)}


class _Outline(NamedTuple):
    writes: set[str]
    sums: bool
    sets_up: bool


@lru_cache(maxsize=2048)
def _outline(source: str) -> _Outline:
    script = Script([CodeCell(source)])
    sums, sets_up = map(script.mentions, (_SUMS_ALONG_AN_AXIS, _READ_BY_MAKERS))
    return _Outline(set(_writes(script)), sums, sets_up)


@lru_cache(maxsize=1)
def _writes(script: Script) -> Mapping[str, Sequence[Statement]]:
    """Find the statements that put new values into an array, which no check of it has seen."""
    writes = defaultdict[str, list[Statement]](list)
    for statement in script.statements.values():
        for node in () if blocks_of(statement.node) else all_nodes(statement.node):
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


def _is_written_after(evidence: Evidence, name: str, statement: Statement) -> bool:
    writes = _writes(evidence.script).get(name, ())
    if statement.scope:
        return any(statement.scope in one.ancestors for one in writes)
    return any(one.scope or one.position >= statement.position for one in writes)


def _needs_float64(evidence: Evidence, name: str, statement: Statement) -> bool:
    """Tell whether any sighting of a global, from this top-level statement on, speaks against float32."""
    seen = evidence.sightings(name, statement)
    is_tall = any(one.type == ARRAY and math.prod((one.shape or ())[:-1]) > _TALL for one in seen)
    is_summed = is_tall and evidence.script.mentions(_SUMS_ALONG_AN_AXIS)
    return is_summed or any(one.needs_float64 for one in seen)


def _where_named(evidence: Evidence, statement: Statement) -> Iterator[Suggestion]:
    for name, value in _pairs(evidence, statement):
        makers = Makers(statement, evidence)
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


def _pairs(evidence: Evidence, statement: Statement) -> list[tuple[str, ast.expr | None]]:
    """Return each name that is bound and not written to later, with its own expression if it has one."""
    pairs: list[tuple[str, ast.expr | None]] = []
    match statement.node if statement.is_editable else None:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            pairs = [(name, value)]
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=value):
            values: Sequence[ast.expr | None] = [None] * len(targets)
            is_starred = any(isinstance(one, ast.Starred) for one in ast.walk(statement.node))
            if isinstance(value, ast.Tuple) and len(value.elts) == len(targets) and not is_starred:
                values = value.elts
            both = zip(targets, values, strict=True)
            pairs = [(one.id, own) for one, own in both if isinstance(one, ast.Name)]
    return [pair for pair in pairs if not _is_written_after(evidence, pair[0], statement)]


def _at_top_level(
    evidence: Evidence, statement: Statement, name: str, value: ast.expr | None, *, is_direct: bool
) -> Effect | None:
    placed, made = evidence.own_step(statement), evidence.value_after(name, statement)
    if placed and placed.step.ran_out:
        is_halved = is_direct and value and _widens(value, placed.before.values)
        return _scaled({placed: 0.5}) if is_halved else None
    if made is None or not _is_wide(made) or _needs_float64(evidence, name, statement):
        return None
    shrinks = [Shrink(statement.position, name, _HALF, at_once=is_direct)]
    if is_direct:
        return Effect(shrinks=shrinks)
    if placed is None or made.visible < 0.9 * made.bytes:  # a view, which converting would turn into a copy
        return None
    kept = max(placed.step.ram.end - placed.step.ram.start, made.bytes)
    extra = min(0, placed.rise - kept - made.bytes / 2)
    return Effect(shrinks=shrinks, cuts={(placed.index, "astype"): extra})


def _widens(node: ast.expr, values: Mapping[str, Value]) -> bool:
    """Tell whether a statement that never finished turns large data of another type into floats."""
    inputs = [values[name] for name in uses(node).now & values.keys()]
    if isinstance(node, ast.BinOp):
        return any(one.type == ARRAY and one.dtype in _NARROW_INTEGERS for one in inputs)
    is_conversion = isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("toarray", "transform"))
    return is_conversion and not any(one.dtype == "float32" or one.needs_float64 for one in inputs)


def _at_peaks(
    evidence: Evidence, statement: Statement, name: str, *, is_direct: bool, is_sure: bool
) -> Effect | None:
    """Return the effect, for an array made in a function or a loop, on the later peaks there."""
    factors, cuts = dict[PlacedStep, float](), dict[tuple[int, str], float]()
    for placed, line, values in _peaks_after(evidence, statement):
        if not (is_sure or (name in values and _is_wide(values[name]))):
            continue
        lines = range(statement.last_line + 1, line.first_line)
        between = [one for one in statement.cell.statements if one.first_line in lines]
        derived = {name}
        for one in between:
            derived |= may_change(one.node) if derived & uses(one.node).now else set()
        wide = {one: values[one].bytes for one in derived & values.keys() if _is_wide(values[one])}
        if not is_sure and name in stored(*(one.node for one in between)):
            continue
        if used := sum(size for one, size in wide.items() if evidence.liveness.is_live_before(one, line)):
            factors[placed] = _factor(placed, used) + (0 if is_direct else 0.25)
        else:
            cuts |= _unused_halves(placed, wide)
    return replace(_scaled(factors), cuts=cuts) if factors or cuts else None


def _peaks_after(evidence: Evidence, statement: Statement) -> Iterable[tuple[PlacedStep, Statement, Values]]:
    """Give each peak once, at the line most to blame or else the last, so that no saving counts twice."""
    later = [peak for peak in evidence.peaks_beside(statement) if peak[1].first_line > statement.last_line]
    later.sort(key=lambda peak: (peak[1] is peak[0].blamed, peak[1].first_line))
    return {peak[0]: peak for peak in later}.values()


def _wherever_made(evidence: Evidence, placed: PlacedStep) -> Iterator[Suggestion]:
    """Find float64 that is appended, returned or passed on as it is made, as in `images.append(a / 255)`."""
    made = set() if placed.step.ran_out else placed.changes
    kept = {name: value for name, value in placed.after.values.items() if name in made}
    kept = {name: value for name, value in kept.items() if value.parts.get(FLOAT64, 0) >= LARGE}
    local = {name: value for line, values in placed.stack if line.scope for name, value in values.items()}
    local = {name: value for name, value in local.items() if value.dtype == FLOAT64 and value.bytes >= LARGE}
    last = placed.statements[-1]
    writes = (one for name in kept for one in _writes(evidence.script).get(name, ()))
    is_written = any(one.position > last.position for one in writes)
    if is_written or any(_needs_float64(evidence, name, last) for name in kept):
        return
    # With no float64 to show for it, only the lines of the peak itself can be to blame.
    is_seen = bool(kept or local or placed.step.ran_out)
    lines = evidence.reached_from(placed) if is_seen else list(dict(placed.stack))
    code = [one for one in lines if one.is_editable and not blocks_of(one.node) and (is_seen or one.scope)]
    if not kept:  # nothing has checked what they were filled with
        code = [
            line
            for line in code
            if not any(_is_written_after(evidence, one, line) for one in stored(line.node))
        ]
    found = [(one, *pair) for one in code for pair in Makers(one, evidence).within(one.node)]
    if not found:
        return
    statements, nodes, changes = zip(*found, strict=True)
    local = {name: local[name] for name in local.keys() - _untouched_by(statements, code)}
    if kept:
        effect = Effect(shrinks=[Shrink(placed.statements[-1].position, name, _HALF) for name in kept])
    elif local and not placed.step.ran_out and not _is_any_in_use(evidence, placed, local):
        effect = Effect(cuts=_unused_halves(placed, {name: value.bytes for name, value in local.items()}))
    else:
        wide = sum(value.bytes for value in local.values()) or placed.step.rise // 4
        effect = _scaled({placed: 0.5 if placed.step.ran_out else _factor(placed, wide)})
    subject = listing(sorted(kept or local)) or "the new arrays"
    yield _edit(subject, statements, changes, effect, claims=chain.from_iterable(map(ast.walk, nodes)))


def _is_any_in_use(evidence: Evidence, placed: PlacedStep, names: Iterable[str]) -> bool:
    lines = {line.scope: line for line, _ in placed.stack if line.scope}.values()  # the blamed ones come last
    return any(evidence.liveness.is_live_before(name, line) for line in lines for name in names)


def _unused_halves(placed: PlacedStep, sizes: Mapping[str, int]) -> dict[tuple[int, str], float]:
    """Return the saving on arrays that only sat through a peak. A `del` would free the same bytes."""
    return {(placed.index, f"del {name}"): size / 2 for name, size in sizes.items()}


def _untouched_by(edited: Sequence[Statement], code: Sequence[Statement]) -> set[str]:
    """Find the names that these lines make from nothing that an edited one makes, returns or passes on."""
    scopes = (one.scope.node for one in code if one.scope and isinstance(one.scope.node, Function))
    touched = {name for function in scopes for name in (function.name, *parameters(function))}
    for line in sorted(code, key=lambda one: one.first_line):
        if line in edited or touched & uses(line.node).now:
            touched |= may_change(line.node)
    return stored(*(one.node for one in code)) - touched


def _factor(placed: PlacedStep, wide: int) -> float:
    """Return the share of a rise that is left. A statement mostly makes one array as large as it reads."""
    return 1 - 0.5 * min(1, 2 * wide / max(placed.step.rise, 1))


def _scaled(factors: Mapping[PlacedStep, float]) -> Effect:
    made = ((placed.statements[-1].position, name) for placed in factors for name in placed.changes)
    scales = {(placed.index, "float32"): factor for placed, factor in factors.items()}
    return Effect(scales=scales, shrinks=[Shrink(*place, _HALF, at_once=False) for place in made])


def _edit(
    what: str, at: Sequence[Statement], changes: Iterable[Replacement], effect: Effect, claims: Iterable[Any]
) -> Suggestion:
    """Claim only the expressions, so that a statement can take several of these."""
    edit = rewrite(at[0], "float32", f"Make {what} float32", Safety.CHANGES_VALUES, effect, *changes)
    needs = frozenset().union(*map(rewriting, at), *map(adding_beside, at))
    return replace(edit, claims=frozenset(one for one in claims if isinstance(one, ast.expr)), needs=needs)


def _is_wide(value: Value) -> bool:
    return (value.type, value.dtype) == (ARRAY, FLOAT64) and value.bytes >= LARGE and not value.needs_float64
