"""Naming a node by the way to it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from types import CodeType, FrameType, FunctionType, GeneratorType, MethodType
from typing import Any, TypeVar

from jupyter_memwatch import privacy
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Adapter, AdapterFor, Role
from jupyter_memwatch.heap.names import MAX_NAME_LENGTH, Name, Step, is_identifier
from jupyter_memwatch.heap.nodes import Node, Root
from jupyter_memwatch.heap.ownership import ancestors
from jupyter_memwatch.heap.slots import Slot, slots_holding
from jupyter_memwatch.heap.walk import Graph

Link = TypeVar("Link")

_MAX_SEARCH = 5000  # items of one container
_MAX_STEPS = 24


class Paths:
    """The shortest way to each node: from a variable if there is one, else from another root."""

    def __init__(self, graph: Graph) -> None:
        self._adapter_for = graph.adapter_for
        self.parent: dict[Node, Node | None] = {}
        self.roots: dict[Node, Root] = {}  # where the way to each node starts
        # In alphabetical order, so that which alias is used doesn't depend on the order of the walk.
        roots = sorted(graph.roots, key=lambda root: (root.label.startswith("_"), root.label))
        self._spread(graph, (root for root in roots if root.kind == "variable"))
        self._spread(graph, (root for root in roots if root.kind != "variable"))

    def _spread(self, graph: Graph, roots: Iterable[Root]) -> None:
        # Arrays come last, so that a frame's block is reached through the frame and not through a view of it.
        queue, arrays = deque[Node](), deque[Node]()
        for root in roots:
            if (node := graph.roots[root]) not in self.parent:
                self.parent[node], self.roots[node] = None, root
                (arrays if node.adapter.is_array else queue).append(node)
        while queue or arrays:
            node = (queue or arrays).popleft()
            for child in node.children:
                if child not in self.parent:
                    self.parent[child], self.roots[child] = node, self.roots[node]
                    (arrays if child.adapter.is_array else queue).append(child)

    def chain(self, node: Node) -> list[Node]:
        """Return the nodes from the root's down to this one."""
        return follow(node, self.parent)[::-1]

    def name(self, node: Node) -> tuple[Name, Node] | None:
        """Return a name to type, and what it means: the node, or else its nearest holder that has one."""
        root, chain = self.roots[node], self.chain(node)[:_MAX_STEPS]
        if root.kind != "variable" or not is_identifier(root.label):
            return None
        name, named = Name(root.label), chain[0]
        for holder, held in pairwise(without_instance_dicts(chain)):
            step = _step(holder.obj, held.obj)
            if step is None or len(str(name) + str(step)) > MAX_NAME_LENGTH:
                break
            name, named = Name(name.variable, (*name.steps, step)), held
        return name, named

    def exact_name(self, node: Node) -> str | None:
        """Return what to type for this very node, if anything."""
        found = self.name(node)
        return str(found[0]) if found and found[1] is node else None

    def describe(self, node: Node) -> str:
        objects = [link.obj for link in self.chain(node) if not link.buffer]
        return describe_chain(self.roots[node].label, objects, self._adapter_for)


def chains_to(targets: Iterable[Node]) -> list[tuple[Root, list[Node]]]:
    """Return each root that reaches one of the targets, with its shortest way there."""
    toward: dict[Node, Node | None] = dict.fromkeys(targets)
    found = list(ancestors(toward))
    for node in found:
        for holder in node.holders:
            toward.setdefault(holder, node)
    return [(root, follow(node, toward)) for node in found for root in node.roots]


def follow(start: Link, following: Mapping[Link, Link | None]) -> list[Link]:
    """Return the start, what follows it, and so on to the end."""
    chain = [start]
    while (link := following[chain[-1]]) is not None:
        chain.append(link)
    return chain


def without_instance_dicts(chain: list[Node]) -> list[Node]:
    return chain[:1] + [held for owner, held in pairwise(chain) if not is_instance_dict(owner.obj, held.obj)]


def is_instance_dict(holder: object, held: object) -> bool:
    return type(held) is dict and safe.attributes(holder) is held


def _step(holder: Any, held: Any) -> Step | None:
    slot = next((slot for slot, _ in slots_holding(holder, {id(held)}, _MAX_SEARCH)), None)
    if slot and slot.how == "entry" and slot.step:
        privacy.learn_key(repr(slot.key))
    return slot.step if slot else None


def _links(objects: Sequence[Any]) -> Iterable[tuple[Any, Any]]:
    """Pair each object of a chain with the one that it holds, passing over instances' dictionaries."""
    rest = (held for holder, held in pairwise(objects[:_MAX_STEPS]) if not is_instance_dict(holder, held))
    return pairwise([*objects[:1], *rest])


def passes_through(objects: Sequence[Any], slots: Iterable[Slot]) -> bool:
    places = {(id(slot.owner), slot.step) for slot in slots}
    return any((id(holder), _step(holder, held)) in places for holder, held in _links(objects))


def describe_chain(label: str, objects: Sequence[Any], adapter_for: AdapterFor) -> str:
    """Put a chain in words, as in "model.layers[0] → its closure". `objects[0]` is what `label` means."""
    text, is_path = label, True
    for holder, held in _links(objects):
        adapter = adapter_for(type(holder))
        if adapter.role in (Role.TABLE, Role.TABLE_PART):
            return text
        if is_path and (step := _step(holder, held)):
            text += str(step)
        else:
            words, is_path = _words(holder, held, adapter), False
            text += "" if text.endswith(words) else f" → {words}"
    return text + (" → …" if len(objects) > _MAX_STEPS else "")


def _words(holder: Any, held: Any, adapter: Adapter) -> str:
    """Name a reference that can't be typed, or return nothing for mere plumbing."""
    if type(holder) is FunctionType:
        defaults = held is holder.__defaults__ or held is holder.__kwdefaults__
        return f"{'a default argument' if defaults else 'the closure'} of {holder.__code__.co_name}()"
    if type(holder) is FrameType or type(holder) is GeneratorType:
        code: CodeType = holder.f_code if type(holder) is FrameType else holder.gi_code
        return f"a local of {code.co_name}()"
    if type(holder) is MethodType:
        return "the object of a bound method"
    if adapter.role is Role.CACHE:
        return "its cache"
    if adapter.is_array and type(held) is type(holder):
        return "the array that it is a view of"
    if safe.module_of(type(holder)) in ("builtins", "functools") and not safe.is_a(holder, BaseException):
        return "an item" if adapter.role is Role.SET else ""
    return f"{safe.type_name(holder)}{_step(holder, held) or ''}"
