"""What converting some data to float32 would change and give back."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, repeat
from typing import Any

from jupyter_memwatch.fixes.base import Blocked, check_in_ram
from jupyter_memwatch.fixes.float32.columns import ColumnSplit, columns_of, locate
from jupyter_memwatch.fixes.float32.uses import join_columns
from jupyter_memwatch.fixes.rebinding import Rebinding, plan_rebinding
from jupyter_memwatch.fixes.views import check_plain_views, find_parent
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.buffers import SharedBuffer, is_block, visible
from jupyter_memwatch.heap.names import is_plain_key, label_code
from jupyter_memwatch.heap.nodes import SMALL_BLOCK, Node
from jupyter_memwatch.heap.pages import PAGE
from jupyter_memwatch.heap.precision import PrecisionCheck
from jupyter_memwatch.heap.prices import Price
from jupyter_memwatch.heap.scan import HeapScan
from jupyter_memwatch.heap.verdicts import UNKNOWN, Verdict, Worst, worst_of
from jupyter_memwatch.libraries.numpy import is_dense
from jupyter_memwatch.libraries.pandas import manager

_MAX_CHECKED_VIEWS = 8
_FRAMING = 2**16  # bytes of a message that are not its array's


class Damaging(Blocked):
    """Only this kind of objection gives way to --force."""


class Pointless(Blocked):
    """There is nothing to gain."""


class Known:
    """Stands in for the precision check with a fixed verdict, reached on arrays like this one."""

    def __init__(self, verdict: Verdict) -> None:
        self.array = self.columns = lambda _values: verdict


_Check = PrecisionCheck | Known


@dataclass
class Float32Plan:
    """The conversion of one buffer."""

    buffer: SharedBuffer
    rebinding: Rebinding
    new_bytes: float
    worst: Worst = UNKNOWN
    avoids_one: bool = False  # a few values would round to 1
    parent: Node | None = None  # for numpy: the array that is copied, in memory order
    blocks: list[Node] = field(default_factory=list)  # the arrays that are pandas blocks
    kept: dict[int, str] = field(default_factory=dict)  # columns that stay float64, and the test each failed
    may_keep_more: bool = False  # some columns failed, and others were not looked at

    @property
    def gain(self) -> float:
        # A small allocation shares its last page with the next one, so count on half of that page.
        size = self.buffer.allocated / self.buffer.weight
        edge = PAGE / 2 * self.buffer.weight if SMALL_BLOCK <= size < 2**20 else 0
        return self.buffer.resident - self.new_bytes - edge


def plan_float32(scan: HeapScan, buffer: SharedBuffer, precision: _Check, force: bool = False) -> Float32Plan:
    """Plan one buffer's conversion, or raise Blocked."""
    if buffer.resident <= 0.6 * buffer.allocated:
        cause = "it is a memory map, or was never written"
        raise Pointless(f"most of it is not in RAM ({cause}), so a copy would take more")
    check_in_ram(scan, buffer)
    kinds = {user.adapter for user in buffer.users}
    rebinding = plan_rebinding(scan, buffer, keep_hidden=len(kinds) == 1)
    is_numpy = rebinding.frames or any(node.adapter.is_numpy for node in rebinding.arrays)
    plan = (_plan_numpy if is_numpy else _plan_tensors)(scan, buffer, rebinding, precision, force)
    if plan.gain <= 0:
        raise Pointless("the copies would take as much as it does now")
    return plan


def _plan_numpy(
    scan: HeapScan, buffer: SharedBuffer, rebinding: Rebinding, precision: _Check, force: bool
) -> Float32Plan:
    parent = find_parent(buffer)
    in_frames = [user for user in buffer.users if not rebinding.frame_parts.isdisjoint(user.holders)]
    blocks = [user for user in in_frames if is_block(user)]
    arrays = list(dict.fromkeys([*blocks, *rebinding.arrays]))
    if not arrays:
        raise Blocked("it is an index or a pandas extension array; convert that with astype")
    if parent.adapter.dtype(parent.obj) != "float64":
        parent = _whole_view(buffer, parent)
    check_plain_views(scan, arrays, parent)
    values = parent.adapter.values(parent.obj)
    # An index that shares the block keeps its dtype, and so has to be copied out.
    copied = sum(map(visible, set(in_frames) - set(blocks)))
    new_bytes = values.nbytes / 2 * buffer.weight + copied
    plan = Float32Plan(buffer, rebinding, new_bytes, parent=parent, blocks=blocks)
    table = columns_of(values, blocks[0].obj) if blocks else None
    if table is None:
        _check(plan, _views_to_check(arrays, values), precision, force)
        return plan
    verdict = precision.columns(table.T)
    plan.worst, plan.avoids_one = verdict.worst_if_forced if force else verdict.worst, verdict.nears_one
    verdict = replace(verdict, failed=verdict.failed | dict.fromkeys(_joined(scan, plan, table), "keys"))
    if verdict.failed and not force:
        _keep_damaged_columns(plan, table, verdict)
    return plan


def _whole_view(buffer: SharedBuffer, raw: Node) -> Node:
    """Find the float64 array that covers raw bytes, as one does that came through a socket."""
    size = raw.adapter.values(raw.obj).nbytes
    for node in buffer.members if raw not in buffer.users else ():
        if node.adapter.is_numpy and node.adapter.dtype(node.obj) == "float64":
            values = node.adapter.values(node.obj)
            if is_dense(values) and values.nbytes > size - _FRAMING:
                return node
    raise Blocked(f"it is a view of {raw.adapter.dtype(raw.obj)} data")


def _joined(scan: HeapScan, plan: Float32Plan, table: Any) -> Iterator[int]:
    """Yield the table's columns that a merge with another frame may match on."""
    for frame in plan.rebinding.frames:
        labels, inside = join_columns(scan, frame.obj), manager(frame.obj)
        for block in inside.blocks if labels else ():
            is_ours = any(node.obj is block.values for node in plan.blocks)
            if is_ours and (place := locate(block.values, table)) and place.columns_first:
                names = inside.items[block.mgr_locs.as_array].tolist()
                yield from compress(place.columns, (type(name) is str and name in labels for name in names))


def _views_to_check(arrays: list[Node], parent: Any) -> list[Any]:
    """Prefer the user's arrays, whose shape shows the columns. A parent read from a file may be flat."""
    views = [node.adapter.values(node.obj) for node in arrays]
    whole = [view for view in views if view.size == parent.size and 0 not in view.strides]
    whole = [array for array in whole if array.flags.forc or array.shape == parent.shape]
    if whole:
        return [max(whole, key=lambda array: (array.ndim, array is parent))]
    if len(arrays) > _MAX_CHECKED_VIEWS or sum(view.size for view in views) > parent.size:
        return [parent]
    return [view for view in views if view.size]


def _check(plan: Float32Plan, tables: list[Any], precision: _Check, force: bool) -> None:
    """Raise Damaging, unless forced. Note in the plan what would change."""
    verdicts = [precision.array(table) for table in tables]
    for verdict in verdicts:
        if verdict.failed and not force:
            raise Damaging(verdict.reason)
    plan.worst = worst_of(one.worst_if_forced for one in verdicts)
    plan.avoids_one = any(one.nears_one for one in verdicts)


def _keep_damaged_columns(plan: Float32Plan, table: Any, verdict: Verdict) -> None:
    split = ColumnSplit(len(table), frozenset(verdict.failed))
    places = [locate(node.obj, table) for node in plan.rebinding.arrays]
    if not split.columns[0] or not all(place and len(split.pieces(place)) == 1 for place in places):
        raise Damaging(verdict.reason)
    plan.kept, plan.may_keep_more = verdict.failed, verdict.skipped_columns
    plan.new_bytes += table[0].nbytes / 2 * len(plan.kept) * plan.buffer.weight
    for node in plan.blocks:
        place = locate(node.obj, table)
        if not place or place.columns_first != (node.obj.ndim == 2):  # such as a row, which is copied out
            plan.new_bytes += visible(node)


def columns_left(
    frame: Any, plans: Iterable[Float32Plan], unnamed: Callable[[int], str] = "#{}".format
) -> dict[int, str]:
    """Return the labels of the columns that stay float64, by position. `unnamed` stands in for an odd one."""
    converting = {id(node.obj): plan for plan in plans for node in plan.blocks}
    positions: list[int] = []
    for block in manager(frame).blocks if manager(frame).ndim == 2 else ():
        if type(block.values) is not sys.modules["numpy"].ndarray or block.values.dtype != "float64":
            continue
        columns, plan = block.mgr_locs.as_array.tolist(), converting.get(id(block.values))
        positions += columns if plan is None else compress(columns, _kept_in(plan, block.values))
    labels = {position: manager(frame).items[position] for position in sorted(positions)}
    return {at: label_code(label) if is_plain_key(label) else unnamed(at) for at, label in labels.items()}


def _kept_in(plan: Float32Plan, block: Any) -> Iterable[bool]:
    if not plan.kept or not plan.parent:
        return ()
    place = locate(block, columns_of(plan.parent.adapter.values(plan.parent.obj), plan.blocks[0].obj))
    return map(plan.kept.__contains__, place.columns) if place and place.columns_first else repeat(True)


def kept_labels(scan: HeapScan, buffers: Iterable[SharedBuffer], plans: list[Float32Plan]) -> list[str]:
    """Return the labels of the columns that stay float64, in the frames that these buffers are part of."""
    wholes = {scan.whole(buffer.users[0]): None for buffer in buffers}
    frames = [node.obj for node in wholes if node.adapter.role is Role.TABLE]
    return list({label: None for frame in frames for label in columns_left(frame, plans).values()})


def _plan_tensors(
    scan: HeapScan, buffer: SharedBuffer, rebinding: Rebinding, precision: _Check, force: bool
) -> Float32Plan:
    tensors = rebinding.arrays
    if not tensors:
        raise Pointless("only the output history holds it")
    for node in tensors:
        if node.adapter is not tensors[0].adapter or node.adapter.dtype(node.obj) != "float64":
            where = scan.paths.describe(node)
            raise Blocked(f"{where} ({safe.type_name(node.obj)}) shares its memory and can't follow")
        if obstacle := node.adapter.float32_obstacle(node.obj):
            raise Blocked(obstacle)
    views = [node.adapter.values(node.obj) for node in tensors]
    if not force and any(view is None for view in views):
        raise Blocked("its values can't be checked where they are; add --force if you know them to be safe")
    keeps_views = tensors[0].adapter.float32_keeps_views([node.obj for node in tensors], buffer.allocated)
    old_bytes = buffer.allocated if keeps_views else sum(map(visible, tensors))
    plan = Float32Plan(buffer, rebinding, old_bytes / 2)
    _check(plan, [view for view in views if view is not None and view.size], precision, force)
    plan.avoids_one &= all(view is not None for view in views)
    return plan


def checks_for(buffers: Sequence[SharedBuffer], precision: PrecisionCheck) -> dict[SharedBuffer, _Check]:
    """Check many small arrays of one shape together, since an ID can run through them all."""
    checks: dict[SharedBuffer, _Check] = dict.fromkeys(buffers, precision)
    by_shape: dict[tuple[int, ...], dict[SharedBuffer, Any]] = defaultdict(dict)
    for buffer in buffers:
        array = buffer.users[0]
        is_plain = array.adapter.is_numpy and not is_block(array)
        if is_plain and buffer.allocated == visible(array) < 2**20 * buffer.weight:
            values = array.adapter.values(array.obj)
            if values.dtype == "float64":
                by_shape[values.shape][buffer] = values
    for alike in by_shape.values():
        if len(alike) <= _MAX_CHECKED_VIEWS:
            continue
        verdict = precision.stacked(list(alike.values()))
        if verdict.failed:  # try again without the arrays that fail on their own
            alike = {buffer: values for buffer, values in alike.items() if not precision.array(values).failed}
            verdict = precision.stacked(list(alike.values())) if alike else verdict
        checks |= dict.fromkeys(alike, Known(verdict))
    return checks


def price_own_cast(node: Node, name: str, precision: PrecisionCheck) -> Price | None:
    """Price a table that only its library can cast. The price has the code, which skips damaged columns."""
    adapter = node.adapter
    if not (columns := adapter.float64_columns(node.obj)):
        return None
    verdicts = {label: precision.columns(one[:, None]) for label, (_, one) in columns.items() if len(one)}
    kept = tuple(label for label, verdict in verdicts.items() if verdict.failed)
    size = sum(size for size, _ in columns.values())
    if len(kept) == len(columns):
        return Price(size=size, damage=verdicts[kept[0]].reason)
    code = adapter.float32_code(node.obj, name, kept)
    return Price(size=size, obstacle=adapter.float32_obstacle(node.obj), kept_columns=kept, code=code)
