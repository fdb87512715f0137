"""Narrow data, such as pixels, that is turned into floats before train_test_split copies all of it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from jupyter_memwatch.mistakes.base import WHOLE, Diagnosis, Effect, Safety, Shrink, rewrite, rewriting
from jupyter_memwatch.mistakes.checks.makers import DTYPE
from jupyter_memwatch.mistakes.checks.origins import OPERATORS
from jupyter_memwatch.mistakes.example import FLOATS, SIZE, Example, large
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.model import FLOAT64, Value
from jupyter_memwatch.peaks.steps import ARRAY, LARGE
from jupyter_memwatch.source.names import EVERY_NAME, called_name, uses
from jupyter_memwatch.source.replace import as_value, lines_after
from jupyter_memwatch.source.script import Statement

_IMPORT, _SPLIT = "from sklearn.model_selection import train_test_split\n", "\na, b = train_test_split(X)"
_PIXELS = large(ARRAY, dtype="uint8", visible=SIZE // 8)
EXAMPLES = [
    Example(
        f"{_IMPORT}X = raw / 127.5 - 1{_SPLIT}", "del X\na = a / 127.5 - 1\nb = b", raw=_PIXELS, X=FLOATS
    ),
    Example(f"{_IMPORT}X = (1 / 255) * raw{_SPLIT}", "a = (1 / 255) * a", raw=_PIXELS, X=FLOATS),
    Example(f"{_IMPORT}X = raw / raw.max(){_SPLIT}", None, raw=_PIXELS, X=FLOATS),
    Example(f"{_IMPORT}X = raw / 255{_SPLIT}\nX.sum()", None, raw=_PIXELS, X=FLOATS),
    Example(f"X = raw / 255{_SPLIT}", None, raw=_PIXELS, X=FLOATS),  # the user's own function
]


_SPLITTER = "sklearn.model_selection.train_test_split"


def check(site: Site) -> Iterator[Diagnosis]:
    evidence, statement, (name, value) = site.evidence, site.statement, site.assignment or ("", None)
    if value is None or statement.parent or (raw := _operand(value)) is value or "\n" in site.code(value):
        return
    wide = evidence.value_after(name, statement)
    if not (wide and (share := _share(site, raw, wide)) and (found := _split(site, name, raw))):
        return
    (split, parts), suggestions = found, []
    unscaled = site.replace(value, as_value(statement, raw))
    if site.code(raw) == name and statement.starts_line and statement.ends_line:
        unscaled = site.replace(site.node, f"# {name} is scaled after the split")
    as_written = [f"{part} = {statement.cell.code_with(value, raw, part)}" for part in parts]
    in_float32 = [line for part in parts for line in _in_float32(site, value, raw, part)]
    # The name would otherwise go on holding unscaled values, where the user expects scaled ones.
    ending = [] if name in parts else [f"del {name}"]
    for scaling in filter(None, (as_written, in_float32)):
        cast = scaling is in_float32
        text = f"Split {name} first, and then scale its parts" + (" to float32" if cast else "")
        safety = Safety.CHANGES_VALUES if cast else Safety.UNSURE
        effect = _effect(site, wide, split, parts if cast else [], share)
        changes = unscaled, lines_after(split, *ending, *scaling)
        edit = rewrite(split, "scale-later", text, safety, effect, *changes, ends=name)
        suggestions.append(replace(edit, at=statement, claims=edit.claims | rewriting(statement)))
    yield Diagnosis(f"{name} is copied by the split after it has been widened.", suggestions)


def _operand(node: ast.expr) -> ast.expr:
    """Return the one array in an expression that treats each of its values alone."""
    match node:
        case ast.BinOp(left=left, right=right, op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
            arrays = [one for one in (left, right) if uses(one).now]
            return _operand(arrays[0]) if len(arrays) == 1 else node
        case ast.Call(
            ast.Attribute(inner, "astype"), [ast.Constant() | ast.Attribute() | ast.Name("float")], []
        ):
            return _operand(inner)
    return node


def _in_float32(site: Site, node: ast.expr, raw: ast.expr, part: str) -> list[str]:
    """Return lines that convert a part and then work in place, which makes no second copy, or else none."""
    if node is raw:
        return [f"{part} = {part}.astype({DTYPE})"]
    if isinstance(node, ast.BinOp) and (uses(node.left).now or isinstance(node.op, ast.Add | ast.Mult)):
        array, number = (node.left, node.right) if uses(node.left).now else (node.right, node.left)
        if lines := _in_float32(site, array, raw, part):
            return [*lines, f"{part} {OPERATORS[type(node.op)]}= {site.code(number)}"]
    return []


def _share(site: Site, raw: ast.expr, wide: Value) -> float:
    """Return the narrow data's size as a share of the floats', or 0 if it is not known to be narrow."""
    placed = site.evidence.own_step(site.statement)
    if placed is None or placed.step.ran_out or wide.type != ARRAY or wide.bytes < LARGE:
        return 0
    is_made_here = called_name(raw) in ("array", "stack", "load", "concatenate")
    share = max(1 / 8, placed.rise / wide.bytes - 1) if is_made_here else 1
    if isinstance(raw, ast.Name) and (narrow := site.evidence.value_before(raw.id, site.statement)):
        share = narrow.visible / wide.bytes if narrow.type == ARRAY else 1
    return share if share <= 0.5 else 0


def _split(site: Site, name: str, raw: ast.expr) -> tuple[Statement, list[str]] | None:
    """Return the call of train_test_split that is the array's only use, and the names of its two parts."""
    evidence, watched = site.evidence, {name, getattr(raw, "id", name), EVERY_NAME}
    for later in evidence.script.onward_from(site.statement):
        flow = evidence.flows[later.position]
        is_used = watched & (flow.reads | flow.binds) and not _reads_only_shape(later, watched)
        if later is site.statement or not is_used:
            continue
        match later.node:
            case ast.Assign([ast.Tuple([ast.Name(id=first), ast.Name(id=second), *_])], ast.Call() as call):
                mentions = [one for one in ast.walk(call) if isinstance(one, ast.Name) and one.id == name]
                is_split = evidence.imports.meaning(call.func, later) == _SPLITTER
                if name in (first, second):  # a rerun of the split's cell alone would scale it twice
                    is_pinned = evidence.liveness.is_pinned(name, later)
                    is_finished = later.cell is site.statement.cell and not is_pinned
                else:
                    is_finished = name not in flow.binds and not evidence.liveness.is_live_after(name, later)
                is_only_use = mentions and mentions == call.args[:1] and is_finished and first != second
                if is_split and is_only_use and later.is_editable and later.ends_line:
                    return later, [first, second]
        break
    return None


def _reads_only_shape(statement: Statement, names: set[str]) -> bool:
    nodes = list(ast.walk(statement.node))
    shapes = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "shape"}
    shapes.update(*(node.args for node in nodes if isinstance(node, ast.Call) and called_name(node) == "len"))
    mentions = [node for node in nodes if isinstance(node, ast.Name) and node.id in names]
    return bool(mentions) and shapes.issuperset(mentions) and not statement.has_magic


def _effect(site: Site, wide: Value, split: Statement, narrowed: list[str], share: float) -> Effect:
    shrinks = [Shrink(site.statement.position, wide.name, {WHOLE: share})]
    shrinks += [Shrink(split.position, part, {FLOAT64: 0.5}) for part in narrowed]
    is_deleted = wide.name not in site.evidence.flows[split.position].binds
    effect = Effect(shrinks=shrinks, releases=[(split.position + 1, wide.name)] if is_deleted else [])
    if (placed := site.evidence.step_of(split)) and placed.step.ran_out:
        return replace(effect, scales={(placed.index, "parts"): (0.5 if narrowed else 1) / share})
    return replace(effect, cuts={(placed.index, "parts"): -share * wide.bytes} if placed else {})
