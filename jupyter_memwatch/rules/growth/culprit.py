"""What grew with a rise: the variable, and the lists or attributes inside it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType

from jupyter_memwatch import libraries
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.names import Name
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.ownership import descendants
from jupyter_memwatch.heap.paths import is_instance_dict, without_instance_dicts
from jupyter_memwatch.heap.scan import HeapScan
from jupyter_memwatch.heap.slots import resolve
from jupyter_memwatch.model import RAM, Variable
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.growth.levels import WORKERS
from jupyter_memwatch.rules.growth.trend import PARTS

_COLLECTIONS = (list, dict, deque, set)
_MAX_PARTS = 3
_SIZEABLE = 1000  # bytes of an item
# One of these is made whole. A leak collects in something that can take more.
_MADE_WHOLE = ("ndarray", "memmap", "DataFrame", "Series", "Tensor", "EagerTensor", "ArrayImpl", "Table")


@dataclass(frozen=True)
class Part:
    """A collection or an array that grew, such as `model.outputs`."""

    name: Name
    grown: int
    items: int  # in a collection; 0 for an array
    graphs: int  # the steps whose autograd graphs a tensor sums up


@dataclass(frozen=True)
class Culprit:
    variable: str
    source: str
    size: int
    grown: int
    parts: tuple[Part, ...]  # largest first; none if the scan could not tell
    is_data: bool  # the variable is what grew and no more, so it can be deleted
    reclaimable: int | None  # RAM

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(str(part.name) for part in self.parts) or (self.variable,)

    def is_still_full(self, facts: Facts) -> bool:
        variable = facts.variables.get(self.variable)
        if variable is None or self.variable not in facts.namespace:
            return False
        if self.parts and not any(_is_still_full(part, facts) for part in self.parts):
            return False
        return _held_in(variable, self.source) > self.size - self.grown / 2


def large_holders(heap: HeapScan, min_bytes: int) -> dict[int, float]:
    """Return sizes by id, so that a later scan can tell a list that grew from one that was always large."""
    totals = heap.ownership.totals.items()
    return {id(node.obj): size for node, size in totals if size >= min_bytes / 4 and _can_grow(node)}


def find_culprit(facts: Facts, source: str, risen: int, sizes_before: Mapping[int, float]) -> Culprit | None:
    """Return the variable whose growth comes nearest to the rise, if it explains a good part of it."""
    if source == WORKERS:
        return None
    growths = [pair for pair in _growths(facts, source) if pair[1] >= 0.3 * risen]
    if not growths:
        return None
    variable, grown = min(growths, key=lambda pair: abs(pair[1] - risen))
    parts: tuple[Part, ...] = ()
    if facts.scan and (node := facts.scan.heap.graph.node_of(facts.namespace.get(variable.name))):
        if facts.variables_before.get(variable.name) is None:  # any size at its address was another object's
            sizes_before = {**sizes_before, id(node.obj): 0}
        parts = _parts(facts.scan.heap, node, min(grown, risen), sizes_before)
    # A trainer holds its model, so both grew. The shorter name is the one that people know.
    if parts and (nearer := next((one for one in growths if one[0].name == parts[0].name.variable), None)):
        variable, grown = nearer
    is_whole = [part.name for part in parts] == [Name(variable.name)]
    is_data = variable.name in facts.variables.large_data and (is_whole or _is_made_whole(variable))
    reclaimable = variable.reclaimable if source == RAM else None
    return Culprit(variable.name, source, _held_in(variable, source), grown, parts, is_data, reclaimable)


def _growths(facts: Facts, source: str) -> Iterator[tuple[Variable, int]]:
    for variable in facts.variables.listed:
        origin, earlier = variable.origin, facts.variables_before.get(variable.name)
        in_loop = origin is not None and origin.source.startswith(("for ", "while "))
        if _is_made_whole(variable) and not in_loop:
            continue
        grown = _held_in(variable, source)
        # A name that was bound anew, as by `kept = []`, started from nothing.
        if earlier is not None and (in_loop or earlier.origin == origin):
            grown -= _held_in(earlier, source)
        yield variable, grown


def _parts(heap: HeapScan, top: Node, grown: float, sizes_before: Mapping[int, float]) -> tuple[Part, ...]:
    """Find the outermost collections under `top` that explain a share of its growth, or else its arrays."""
    totals = heap.ownership.totals
    growths = {
        node: growth
        for node in descendants([top], lambda one: not one.adapter.is_array)
        if _can_grow(node) and (growth := totals[node] - sizes_before.get(id(node.obj), 0)) >= grown / 8
    }
    found: dict[Node, Part] = {}
    for node, growth in growths.items():
        named = heap.paths.name(node)
        if not named or named[1] is not node or not found.keys().isdisjoint(heap.paths.chain(node)):
            continue
        if _has_collected(heap, node) and _is_users(heap, node, named[0]):
            items = 0 if node.adapter.is_array else node.adapter.length(node.obj)
            found[node] = Part(named[0], int(growth), items, node.adapter.graph_steps(node.obj))
    parts = [part for part in found.values() if part.items or part.graphs >= PARTS - 1]
    parts = sorted(parts or found.values(), key=lambda part: -part.grown)
    # One that explains it all is taken alone: another of its size may be data that was just loaded.
    nearest = min(parts, key=lambda part: abs(part.grown - grown), default=None)
    if nearest and nearest.grown >= 0.8 * grown:
        return (nearest,)
    return tuple(parts[:_MAX_PARTS])


def _can_grow(node: Node) -> bool:
    return node.weight == 1 and (node.adapter.is_array or safe.is_a(node.obj, _COLLECTIONS))


def _has_collected(heap: HeapScan, node: Node) -> bool:
    """Rule out an object's own dictionary, and a few named lists, each of which is judged alone."""
    if node.adapter.is_array:
        return True
    if any(is_instance_dict(holder.obj, node.obj) for holder in node.holders):
        return False
    totals = heap.ownership.totals
    large = [child for child in node.children if totals[child] >= _SIZEABLE * child.weight]
    return not large or sum(child.weight for child in large) >= PARTS - 1


def _is_users(heap: HeapScan, node: Node, name: Name) -> bool:
    """Rule out what a library keeps for itself, such as a model's layers or an optimizer's state."""
    chain = without_instance_dicts(heap.paths.chain(node))
    attributes = [(at, str(step.key)) for at, step in enumerate(name.steps) if step.is_attribute]
    if not attributes:
        return True
    at, attribute = attributes[-1]
    if _class_mentions(type(chain[at].obj), attribute):
        return True
    is_set_from_outside = attribute[0] != "_" and chain[at + 1] is node
    return is_set_from_outside and (safe.is_users_class(type(chain[at].obj)) or type(node.obj) is list)


def _class_mentions(cls: type, attribute: str) -> bool:
    """Tell whether a method that the user wrote uses this attribute."""
    return any(
        type(member) is FunctionType and attribute in member.__code__.co_names
        for base in safe.bases(cls)
        if safe.is_users_class(base)
        for member in safe.class_dict(base).values()
    )


def _is_still_full(part: Part, facts: Facts) -> bool:
    try:
        value = resolve(part.name, facts.namespace).get()
    except (Refusal, KeyError):
        return False
    adapter = libraries.adapter_for(type(value))
    return adapter.length(value) >= part.items / 2 and adapter.graph_steps(value) >= part.graphs / 2


def _is_made_whole(variable: Variable) -> bool:
    return variable.type.rpartition(".")[2] in _MADE_WHOLE


def _held_in(variable: Variable, source: str) -> int:
    return variable.bytes if source == RAM else variable.gpu_bytes
