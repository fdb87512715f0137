"""One look at the heap: the graph, and what is worked out from it when first asked for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Protocol

from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.buffers import SharedBuffer, is_view, shared_buffer, visible
from jupyter_memwatch.heap.names import Name, is_identifier
from jupyter_memwatch.heap.nodes import Node, Root
from jupyter_memwatch.heap.ownership import Ownership, descendants
from jupyter_memwatch.heap.paths import Paths
from jupyter_memwatch.heap.walk import Graph, Roots

_MAX_NAMES = 4
_LIBRARY_ROLES = (Role.OBJECT, Role.HISTORY, Role.CACHE, Role.GRAPH, Role.TABLE_PART)


class Namespace(Protocol):
    """The user's variables, and the references that the shell keeps out of sight."""

    @property
    def variables(self) -> dict[str, Any]: ...
    def is_variable(self, name: object) -> bool: ...
    def inputs(self) -> list[str]: ...
    def outputs(self) -> list[Root]: ...
    def traceback(self) -> list[Root]: ...
    def runs_another_cell(self) -> bool: ...

    def roots(self, first: Iterable[str] = (), *, newest: int | None = None) -> Roots:
        """Return the roots, with `first` at the front. `newest` limits the number of other variables."""


class HeapScan:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._buffers: dict[Node, SharedBuffer] = {}

    @cached_property
    def ownership(self) -> Ownership:
        return Ownership(self.graph)

    @cached_property
    def paths(self) -> Paths:
        return Paths(self.graph)

    def shared(self, allocation: Node) -> SharedBuffer:
        if allocation not in self._buffers:
            buffer = shared_buffer(allocation)
            self._buffers.update(dict.fromkeys(buffer.allocations, buffer))
        return self._buffers[allocation]

    def buffers_under(self, node: Node) -> list[SharedBuffer]:
        """Return the buffers of the arrays that the node is or contains, largest first."""
        inside = descendants([node], lambda one: one.adapter.role is not Role.GRAPH)
        buffers = {self.shared(one): None for one in inside if one.buffer}
        return sorted((one for one in buffers if one.users), key=lambda one: one.resident, reverse=True)

    def is_hidden(self, node: Node) -> bool:
        """Tell whether only IPython's references lead to it."""
        return not self.ownership.masks[node] & ~self.ownership.hidden

    def is_unused(self, array: Node) -> bool:
        """Tell whether only IPython's references, and views of it, lead to this array."""
        holders = (holder for holder in array.holders if not is_view(holder, array))
        is_named = array.outside or not all(root.is_hidden for root in array.roots)
        return not is_named and all(map(self.is_hidden, holders))

    def graph_sharers(self, node: Node) -> dict[str, Node]:
        """Find the variables whose tensors lead to this node's autograd graphs, which go only if all do."""
        # Every graph of a model ends in the steps of its weights, which have no step before them.
        steps = (one for one in descendants([node]) if one.adapter.role is Role.GRAPH and graph_of(one))
        roots = self._variables_reaching(steps)
        nodes = {root.label: self.graph.roots[root] for root in roots if is_identifier(root.label)}
        return {name: nodes[name] for name in sorted(nodes) if tensors_with_graphs(nodes[name])}

    def used_bytes(self, buffer: SharedBuffer) -> float:
        """Return what copies of the arrays in use would take."""
        return sum(visible(user) for user in buffer.users if not self.is_unused(user))

    def is_pinned(self, buffer: SharedBuffer) -> bool:
        """Tell whether its arrays use only a part of it."""
        # A memoryview or a lender has no size of its own here, and may need all of the buffer.
        are_slices = all(user.adapter.copy_template for user in buffer.users)
        return are_slices and self.used_bytes(buffer) < 0.99 * buffer.resident - 4096

    def variables_holding(self, nodes: Iterable[Node]) -> frozenset[str]:
        return frozenset(root.label for root in self._variables_reaching(nodes))

    def _variables_reaching(self, nodes: Iterable[Node]) -> list[Root]:
        return self.ownership.roots_in(self.ownership.reaching(nodes) & self.ownership.variables)

    def names_of(self, nodes: list[Node], *, outside: Sequence[Name] = ()) -> list[str]:
        """Return a few variables and paths that mean these arrays, or the frames that they are part of."""
        variables = (root.label for node in nodes for root in node.roots if root.kind == "variable")
        names = sorted(filter(is_identifier, variables))
        for node in nodes[:_MAX_NAMES]:
            whole = self.whole(node)
            is_users = not any(map(is_library_object, self.paths.chain(whole)[:-1]))
            if is_users and (found := self.paths.name(whole)) and not any(map(found[0].is_inside, outside)):
                names.append(str(found[0]))
        return list(dict.fromkeys(names))[:_MAX_NAMES]

    def whole(self, node: Node) -> Node:
        """Return the frame or sparse matrix that the node is a part of, or else the node."""
        return next((one for one in self.paths.chain(node) if one.adapter.is_whole), node)


def is_library_object(node: Node) -> bool:
    """Tell whether what it holds is a library's own business, which a fix leaves alone."""
    if node.adapter.role is Role.FUNCTION:
        return dict.get(node.obj.__globals__, "__name__") != "__main__"
    return node.adapter.role in _LIBRARY_ROLES


def has_unread_parts(node: Node) -> bool:
    """Tell whether a fix might find more in it than the walk did."""
    return any(one.unread and not one.adapter.is_dull for one in descendants([node]))


def tensors_with_graphs(node: Node) -> list[Node]:
    inside = descendants([node], lambda one: not is_library_object(one) and not one.adapter.is_array)
    return [one for one in inside if one.adapter.is_array and graph_of(one)]


def graph_of(tensor: Node) -> list[Node]:
    return [child for child in tensor.children if child.adapter.role is Role.GRAPH]


def describe(node: Node) -> str:
    """Describe an object, as in "float64 (60000, 784)"."""
    try:
        return node.adapter.describe(node.obj)
    except Exception:  # noqa: BLE001 - a half-made object has a size all the same
        return ""
