"""Measured sizes of objects that the walk can't see into. Objects are known by id, and never held."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.native import opaque_objects
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.walk import Graph
from jupyter_memwatch.libraries.base import has_own_pool
from jupyter_memwatch.rules.account.moves import Move
from jupyter_memwatch.rules.reach import reach

_CROWD = 32  # a scan only samples a longer list, so the list itself takes the estimate


@dataclass
class Estimate:
    size: int
    type_id: int  # a new object often gets the address of one that has gone
    variable: str  # through which it was last seen


class Estimates:
    def __init__(self) -> None:
        self._by_id: dict[int, Estimate] = {}

    @property
    def total(self) -> int:
        return sum(estimate.size for estimate in self._by_id.values())

    def attach(self, graph: Graph) -> None:
        """Gives the graph's objects their sizes, in place of any that they had been given."""
        graph.set_estimates({node: estimate.size for node, estimate in self._found(graph)})

    def forget_the_gone(self, graph: Graph, unread: Collection[str]) -> None:
        """`unread` are the variables that the walk didn't finish, which may still hold theirs."""
        alive = set()
        for node, estimate in self._found(graph):
            while node.finder:
                node = node.finder
            estimate.variable = node.roots[0].label if node.roots else estimate.variable
            alive.add(id(estimate))
        self._by_id = {
            key: one for key, one in self._by_id.items() if id(one) in alive or one.variable in unread
        }

    def grow(self, owners: Mapping[Node, str], size: int) -> None:
        """In a list that a loop adds to, the memory is the newcomers'."""
        new = [node for node in owners if id(node.obj) not in self._by_id] or list(owners)
        for node in new:
            blank = Estimate(0, id(type(node.obj)), owners[node])
            self._by_id.setdefault(id(node.obj), blank).size += size // len(new)

    def shrink(self, size: int, variables: Collection[str] | None = None) -> int:
        """Takes up to `size` from these variables' estimates, or from all. Returns what it took."""
        chosen = [one for one in self._by_id.values() if variables is None or one.variable in variables]
        total = sum(one.size for one in chosen)
        taken = max(0, min(size, total))
        for one in chosen:
            one.size -= one.size * taken // max(total, 1)
        return taken

    def _found(self, graph: Graph) -> Iterable[tuple[Node, Estimate]]:
        for key, estimate in self._by_id.items():
            if (node := graph.node_at(key)) and id(type(node.obj)) == estimate.type_id:
                yield node, estimate


def owners_of(move: Move, graph: Graph, namespace: Mapping[str, Any]) -> dict[Node, str]:
    """The opaque objects that a statement made or changed, each with a variable. Empty if in doubt."""
    made = _opaque_in(move.binds, graph, namespace)
    used = _opaque_in(reach(move.reads, namespace), graph, namespace)
    called = {node: name for node, name in used.items() if f"{name}." in move.source}
    if made:  # with those that went into a list, as by `models.append(model)`
        return made | {node: name for node, name in called.items() if node.obj is not namespace[name]}
    changed = called or used
    return changed if len(set(changed.values())) == 1 else {}


def _opaque_in(names: Iterable[str], graph: Graph, namespace: Mapping[str, Any]) -> dict[Node, str]:
    found: dict[Node, str] = {}
    for name in names:
        if root := graph.node_of(namespace.get(name)):
            nodes = [node for node in opaque_objects(root) if not _is_pooled(node)]
            is_crowd = len(nodes) > _CROWD or any(node.weight > 1 for node in nodes)
            found |= dict.fromkeys([root] if is_crowd else nodes, name)
    return found


def _is_pooled(node: Node) -> bool:
    """What a call of a Keras model keeps is in the framework's pool, and would outlive the model."""
    return any(has_own_pool(safe.package_of(base)) for base in safe.bases(type(node.obj)))
