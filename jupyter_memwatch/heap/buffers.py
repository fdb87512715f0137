"""A buffer with every array that looks at it. A fix must deal with them together, or it frees nothing."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from jupyter_memwatch.heap.adapter import Pool, Role
from jupyter_memwatch.heap.nodes import SMALL_BLOCK, Node
from jupyter_memwatch.heap.ownership import search
from jupyter_memwatch.heap.pages import has_no_blank_page


@dataclass(eq=False)
class SharedBuffer:
    allocations: list[Node]  # more than one where an array spans several, as in a table
    members: list[Node]  # the arrays, with the parents and lenders behind them
    users: list[Node]  # the members that something other than a view holds, largest first

    @property
    def resident(self) -> float:
        """In a sample, this counts the buffers that it stands for too; so do the other sizes."""
        return sum(buffer.size for buffer in self.allocations)

    @property
    def weight(self) -> float:
        return self.allocations[0].weight

    @property
    def allocated(self) -> float:
        return sum(node.buffer.size * node.weight for node in self.allocations if node.buffer)

    @property
    def on_gpu(self) -> bool:
        return any(node.buffer and node.buffer.on_gpu for node in self.allocations)

    @property
    def pool(self) -> Pool | None:
        return next((node.buffer.pool for node in self.allocations if node.buffer and node.buffer.pool), None)

    @property
    def is_float64(self) -> bool:
        return any(user.adapter.dtype(user.obj) == "float64" for user in self.users[:8])

    @property
    def is_written(self) -> bool:
        """As opposed to a memory map or untouched zeros, which take little RAM."""
        return self.resident > 0.9 * self.allocated


def looks_written(allocation: Node) -> bool:
    """Guess, where the system can't say: numpy allocated it, so it is no file, and no part is blank."""
    buffer = allocation.buffer
    if buffer is None or buffer.address is None or buffer.size < SMALL_BLOCK:
        return True
    arrays = [holder.obj for holder in allocation.holders if holder.adapter.is_numpy]
    ndarray = sys.modules["numpy"].ndarray if arrays else None
    is_numpys = any(
        type(one) is ndarray and one.flags.owndata and one.nbytes == buffer.size for one in arrays
    )
    return is_numpys and has_no_blank_page(buffer.address, buffer.size)


def is_block(array: Node) -> bool:
    """Tell whether it holds columns of a table."""
    return any(holder.adapter.role is Role.BLOCK for holder in array.holders)


def visible(array: Node) -> float:
    return array.adapter.visible_bytes(array.obj) * array.weight


def is_view(holder: Node, held: Node) -> bool:
    adapter = holder.adapter
    return adapter.is_array and (held.buffer is not None or adapter.is_view_of(holder.obj, held.obj))


def _relatives(node: Node) -> list[Node]:
    """Return the node's views, and what it is a view of."""
    views = [holder for holder in node.holders if is_view(holder, node)]
    return views + [held for held in node.children if is_view(node, held)]


def shared_buffer(buffer: Node) -> SharedBuffer:
    found = list(search([buffer], _relatives))
    members = [node for node in found if not node.buffer]
    users = [one for one in members if one.roots or not all(is_view(holder, one) for holder in one.holders)]
    if len(users) > 1:
        users.sort(key=visible, reverse=True)
    return SharedBuffer([node for node in found if node.buffer], members, users)
