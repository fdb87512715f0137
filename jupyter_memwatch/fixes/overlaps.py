"""Keeps slices that overlap joined when they are copied out of their parent."""

from __future__ import annotations

import sys
from typing import Any

from jupyter_memwatch.fixes.base import Blocked
from jupyter_memwatch.fixes.rebinding import Rebinding
from jupyter_memwatch.fixes.views import keep_traits
from jupyter_memwatch.heap.buffers import SharedBuffer, is_block, visible
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.scan import HeapScan
from jupyter_memwatch.libraries.numpy import address, extent

_MAX_PAIRS = 20_000
_MAX_WORK = 10**5  # of numpy's exact test, which can take exponential time


def find_nested(scan: HeapScan, buffer: SharedBuffer, rebinding: Rebinding) -> dict[Node, Node]:
    """Return each array that lies inside another, with that other. Raise Blocked for any other overlap."""
    blocks = [user for user in buffer.users if is_block(user) and not scan.is_unused(user)]
    nodes = sorted(dict.fromkeys([*rebinding.arrays, *blocks]), key=visible, reverse=True)
    nested: dict[Node, Node] = {}
    for outer, inner in sorted(_overlapping(nodes, is_on_gpu=buffer.on_gpu)):
        large, small = nodes[outer], nodes[inner]
        if large in nested or small in nested:
            continue  # its own outer array overlaps the other too
        if large in blocks and small in blocks:
            if _copies_on_write() or scan.whole(large) is scan.whole(small):
                continue
        elif large not in blocks and small not in blocks and _is_inside(small, large):
            nested[small] = large
            continue
        both = f"{scan.paths.describe(small)} and {scan.paths.describe(large)}"
        raise Blocked(f"{both} overlap, and as copies a write to one would no longer reach the other")
    return nested


def view_inside(view: Any, outer: Any, copy: Any) -> Any:
    """Return the same view of `copy`, which has the shape of `outer` and may have another layout."""
    np, placed = sys.modules["numpy"], _place(view, outer)
    assert placed
    start, steps = (np.dot(part, copy.strides) for part in placed)
    memory = np.asarray(copy).ravel("K")
    return keep_traits(view, np.ndarray(view.shape, view.dtype, memory, start, tuple(steps)))


def _overlapping(nodes: list[Node], *, is_on_gpu: bool) -> list[tuple[int, int]]:
    """Return pairs of indexes, the lower first. Where it is hard to tell, they overlap."""
    values = [node.adapter.values(node.obj) for node in nodes]
    if len(nodes) > 1 and is_on_gpu:
        raise Blocked("it can't be seen whether its slices overlap")
    spans = sorted((*extent(one), index) for index, one in enumerate(values) if one is not None)
    pairs, still_open, tried = [], list[tuple[int, int]](), 0
    for start, length, index in spans:
        still_open = [(end, other) for end, other in still_open if end > start]
        if (tried := tried + len(still_open)) > _MAX_PAIRS:
            raise Blocked("it has too many slices to see which overlap")
        shared = (other for _, other in still_open if _share_memory(values[index], values[other]))
        pairs += [(min(index, other), max(index, other)) for other in shared]
        still_open.append((start + length, index))
    return pairs


def _share_memory(first: Any, second: Any) -> bool:
    try:
        return bool(sys.modules["numpy"].shares_memory(first, second, _MAX_WORK))
    except RuntimeError:  # too hard
        return True


def _is_inside(small: Node, large: Node) -> bool:
    if not (small.adapter.is_numpy and large.adapter.is_numpy and small.obj.dtype == large.obj.dtype):
        return False
    is_movable = large.obj.dtype.kind in "biufcSU" and large.obj.flags.writeable
    return is_movable and _place(small.obj, large.obj) is not None


def _place(view: Any, outer: Any) -> tuple[Any, Any] | None:
    """Return the index in `outer` of the view's first item, and how each of the view's axes moves that."""
    np, first = sys.modules["numpy"], address(view)
    moves = [step * (length > 1) for step, length in zip(view.strides, view.shape, strict=True)]
    indexes = [_index_at(first + move, outer) for move in (0, *moves)]
    if None in indexes or not view.ndim or not outer.ndim:
        return None
    start, steps = np.array(indexes[0]), np.array(indexes[1:]) - indexes[0]
    reach = steps * (np.array(view.shape)[:, None] - 1)
    lowest, highest = start + reach.clip(max=0).sum(0), start + reach.clip(min=0).sum(0)
    return (start, steps) if (lowest >= 0).all() and (highest < outer.shape).all() else None


def _index_at(at: int, array: Any) -> list[int] | None:
    left, index = at - extent(array)[0], [0] * array.ndim
    for axis in sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])):
        length, step = array.shape[axis], array.strides[axis]
        if length > 1:
            count, left = divmod(left, abs(step)) if step else (length, 0)
            if not 0 <= count < length:
                return None
            index[axis] = count if step > 0 else length - 1 - count
    return None if left else index


def _copies_on_write() -> bool:
    """Tell whether pandas already keeps a write to one frame from reaching another."""
    pandas = sys.modules["pandas"]
    return int(pandas.__version__.partition(".")[0]) >= 3 or pandas.options.mode.copy_on_write is True
