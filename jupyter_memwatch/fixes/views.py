"""Makes the views of a numpy array again, on another buffer."""

from __future__ import annotations

import sys
from typing import Any

from jupyter_memwatch.fixes.base import Blocked
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.buffers import SharedBuffer
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.scan import HeapScan
from jupyter_memwatch.libraries.numpy import address, is_dense


def find_parent(buffer: SharedBuffer) -> Node:
    """Return the array of which all the buffer's numpy arrays are views. It may be one that has no name."""
    size = buffer.allocated / buffer.weight
    arrays = [node for node in buffer.members if node.adapter.is_numpy]
    arrays.sort(key=lambda node: node.adapter.values(node.obj).base is not None)
    for node in arrays if len(buffer.allocations) == 1 else ():
        values = node.adapter.values(node.obj)
        # The buffer can be a little larger than the array, as by the header of a bytes object.
        if is_dense(values) and values.nbytes > size - 64 and buffer.allocations[0] in node.children:
            return node
    raise Blocked("it is a part of memory that belongs to something else; copy it first")


def check_plain_views(scan: HeapScan, arrays: list[Node], parent: Node) -> None:
    """Raise Blocked unless each is a plain array that can be made again on a copy of the parent."""
    dtype = parent.adapter.values(parent.obj).dtype
    for node in arrays:
        if not (node.adapter.is_numpy and node.adapter.can_copy(node.obj)):
            problem = safe.type_name(node.obj)
        elif node.obj.dtype != dtype:
            problem = f"viewed as {node.obj.dtype}"
        elif any(
            step % dtype.itemsize for step in (address(node.obj) - address(parent.obj), *node.obj.strides)
        ):
            problem = "unaligned"
        elif not _is_within(node.obj, parent.obj):
            problem = "another part of it"
        else:
            continue
        raise Blocked(f"{scan.paths.describe(node)} ({problem}) shares its memory and can't follow")


def _is_within(view: Any, parent: Any) -> bool:
    steps = [(length - 1) * stride for length, stride in zip(view.shape, view.strides, strict=True)]
    start = address(view) - address(parent)
    first, last = start + sum(min(0, one) for one in steps), start + sum(max(0, one) for one in steps)
    return not view.size or (first >= 0 and last < parent.nbytes)


def same_view(parent: Any, new_parent: Any, view: Any) -> Any:
    """Make the same view of `new_parent`, which has the layout of `parent` but may have another dtype."""
    if view is parent:
        return keep_traits(view, new_parent)
    np, old, new = sys.modules["numpy"], parent.itemsize, new_parent.itemsize
    if not view.size:
        return keep_traits(view, np.empty(view.shape, new_parent.dtype))
    offset, strides = (address(view) - address(parent)) // old * new, [s // old * new for s in view.strides]
    memory = np.asarray(new_parent).ravel("K")
    return keep_traits(view, np.ndarray(view.shape, new_parent.dtype, memory, offset, strides))


def keep_traits(old: Any, new: Any) -> Any:
    """Keep a matrix a matrix, and a read-only array read-only."""
    if type(old) is sys.modules["numpy"].matrix:
        new = new.view(type(old))
    if old.flags.writeable:
        return new
    new = new.view()  # the array itself must stay writable, since it may not have been filled yet
    new.flags.writeable = False
    return new
