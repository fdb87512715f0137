"""What a conversion did, in words and as plain Python."""

from __future__ import annotations

import textwrap

from jupyter_memwatch import libraries
from jupyter_memwatch.fixes.base import Blocked, Result, Workspace, why_hint
from jupyter_memwatch.fixes.float32.plan import Damaging, Float32Plan, Pointless, columns_left, kept_labels
from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.buffers import SharedBuffer
from jupyter_memwatch.heap.names import Name
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.scan import HeapScan
from jupyter_memwatch.heap.verdicts import REASONS, worst_of
from jupyter_memwatch.libraries.pandas import manager
from jupyter_memwatch.plan.cards import trace_float64
from jupyter_memwatch.text import listing, made_by

MAX_LINES = 4

_SQUARE = (
    "No test of values can tell whether a square matrix is ill-conditioned. "
    "If you solve with it or factor it, float32 may fail or lose accuracy: make it again as float64."
)


def refusal(name: Name, why: Blocked) -> str:
    if isinstance(why, Damaging):
        return f"float32 would damage {name}: {why}. Nothing was changed. Add --force to convert it anyway."
    if isinstance(why, Pointless):
        return f"Converting {name} would give nothing back: {why}. Nothing was changed."
    return f"{name} can't be converted, because {why}. {why_hint(name)}"


def label_of(scan: HeapScan, buffer: SharedBuffer, name: Name) -> str:
    label = next(iter(scan.names_of(buffer.users)), str(name))
    whole = scan.whole(buffer.users[0])
    if whole.adapter.role is Role.TABLE and manager(whole.obj).ndim == 2:
        own, left = {id(user.obj) for user in buffer.users}, columns_left(whole.obj, ())
        blocks = [block for block in manager(whole.obj).blocks if id(block.values) in own]
        if columns := [left[at] for block in blocks for at in block.mgr_locs if at in left]:
            return f"{listing(columns)} of {label}"
    return f"a part of {name}" if label == str(name) else label


def report(
    workspace: Workspace, scan: HeapScan, names: list[Name], plans: list[Float32Plan], result: Result
) -> None:
    has_left_some = bool(result.notes)
    shared = [one for plan in plans[:MAX_LINES] for one in scan.names_of(plan.buffer.users, outside=names)]
    everyone = dict.fromkeys([*map(str, names), *shared])
    result.summary = f"Converted {listing(list(everyone))} to float32"
    if tests := [test for plan in plans for test in plan.kept.values()]:
        kept = kept_labels(scan, (plan.buffer for plan in plans if plan.kept), plans)
        result.notes.append(f"Kept {listing(kept) or 'some columns'} as float64: {REASONS[tests[0]]}.")
    if (worst := worst_of(plan.worst for plan in plans)).is_sure:
        largest = f"The largest change to a value is {worst.change:.2g}."
        result.notes.append(largest if worst.change else "No value changed.")
    views = (node.adapter.values(node.obj) for plan in plans[:MAX_LINES] for node in plan.buffer.users[:1])
    if any(view is not None and view.ndim == 2 and view.shape[0] == view.shape[1] > 1 for view in views):
        result.notes.append(_SQUARE)
    if pool := next((plan.buffer.pool for plan in plans if plan.buffer.pool), None):
        result.notes.append(f"{pool.owner} keeps the old copy's memory in its pool, for later tensors.")
    elif any(plan.parent for plan in plans):
        result.notes += libraries.float32_notes()
    for name in names:
        lineage, node = workspace.lineage.lineage(str(name)), workspace.node(scan, name)
        assert node
        if traced := trace_float64(workspace.planner, lineage, node.adapter.is_numpy):
            result.notes.append(f"The float64 is {made_by(traced[0])}")
        # The better line converts everything, so it is offered only if nothing had to stay float64.
        if traced and traced[1].code and not (tests or has_left_some):
            # A note and not `code`: code is inserted below the original line, and this one replaces it.
            result.notes += [traced[1].text, textwrap.indent(traced[1].code, "    ")]
        result.code += _conversions(scan, name, node, plans)
        if lineage and len(names) == 1:
            result.after_cell = lineage[0].cell_id


def _conversions(scan: HeapScan, name: Name, node: Node, plans: list[Float32Plan]) -> list[str]:
    if node.adapter.is_array or node.adapter.is_whole:
        return [_code(str(name), node, plans)]
    own = set(scan.buffers_under(node))
    arrays = {scan.whole(plan.buffer.users[0]): None for plan in plans if plan.buffer in own}
    if type(node.obj) is list and len(arrays) == len(node.obj) and arrays.keys() == set(node.children):
        each = {array.adapter.as_float32(array.obj, "item", _kept("item", array, plans)) for array in arrays}
        if len(each) == 1 and None not in each:
            return [f"{name} = [{each.pop()} for item in {name}]"]
    named = ((scan.paths.exact_name(array), array) for array in list(arrays)[:MAX_LINES])
    lines = [_code(path, array, plans) for path, array in named if path]
    return lines + (["# and so on"] if len(arrays) > len(lines) > 0 else [])


def _code(name: str, node: Node, plans: list[Float32Plan]) -> str:
    """Return a line that converts `name` as the fix did, leaving the same columns as float64."""
    return node.adapter.float32_code(node.obj, name, _kept(name, node, plans)) or ""


def _kept(name: str, node: Node, plans: list[Float32Plan]) -> list[str]:
    if node.adapter.role is not Role.TABLE:
        return []
    return list(columns_left(node.obj, plans, lambda at: f"{name}.columns[{at}]").values())
