"""Walks from the roots to the buffers, and checks what it found against the reference counts.

Whatever the walk misses, for lack of time or because C code holds it, shows up as a reference that
it can't explain. So a short walk promises less, and never more.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from jupyter_memwatch.collector import no_collection
from jupyter_memwatch.heap import safe, sampling
from jupyter_memwatch.heap.adapter import OBJECT, OPAQUE, AdapterFor, Buffer, Pool, Role
from jupyter_memwatch.heap.nodes import Deadline, Effort, Node, Root
from jupyter_memwatch.heap.pages import PageMap

_ATOMS = frozenset(map(id, (int, float, complex, str, bytes, bool, type(None))))
_LARGE_ATOM = 4096  # a string of this size is a node of its own
_MAPPED = 2**17  # from here up, malloc may hand out pages that nothing has touched
_MOST_WEIGHTS = 4096
_TURN = 40  # nodes read for one root before the next has its turn
_OUR_REFERENCES = 2  # the list or node that we keep an object in, and getrefcount's argument

# An estimate is a buffer in this pool, so that no fix promises it.
MEASURED = Pool("a library", "The library may keep what it has freed.")


@dataclass(frozen=True)
class Roots:
    first: Iterable[Root]  # those most likely to matter
    rest: Iterable[Root] = ()
    fences: Collection[int] = ()  # ids of objects and of types to stay out of, such as the shell


@contextmanager
def walk(roots: Roots, effort: Effort, adapter_for: AdapterFor) -> Iterator[Graph]:
    """A graph, which holds the user's objects until the block ends and no longer."""
    with no_collection(), closing(Graph(effort, roots.fences, adapter_for)) as graph:
        graph.read(roots)
        yield graph


class Graph:
    def __init__(self, effort: Effort, fences: Collection[int], adapter_for: AdapterFor) -> None:
        self.effort, self.adapter_for = effort, adapter_for
        self.nodes: list[Node] = []  # each after its finder
        self.roots: dict[Root, Node] = {}
        self.complete = False  # it did not run out of time
        self.has_first = False  # it came to all the roots that were to go first
        self.is_sampled = False  # it passed over objects other than numbers and strings
        self.pages = PageMap()
        self.fences = fences
        self._objects: dict[int, Node] = {}
        self._buffers: dict[object, Node] = {}
        self._turns: deque[deque[Node]] = deque()
        self._dull: deque[Node] = deque()

    def node_of(self, obj: object) -> Node | None:
        return self._objects.get(id(obj))

    def node_at(self, address: int) -> Node | None:
        return self._objects.get(address)

    def set_estimates(self, sizes: Mapping[Node, int]) -> None:
        """Gives objects memory that was measured and can't be walked. Do so before working out ownership."""
        for holder, size in sizes.items():
            if known := self._buffers.get(holder):
                known.size = size
            else:
                self._link_buffer(holder, Buffer(size, key=holder, pool=MEASURED, estimated=True))

    def buffers(self) -> list[Node]:
        return [node for node in self._buffers.values() if node.holders]

    def read(self, roots: Roots) -> None:
        early, middle, end = (Deadline(self.effort.seconds * share) for share in (0.6, 0.85, 1))
        first = iter(roots.first)
        self._start(first, early)
        self._take_turns(early)
        self.has_first = self._start(first, middle)
        started = self.has_first and self._start(iter(roots.rest), middle)
        self._take_turns(end)
        while self._dull and not end.passed:
            self._read_some(self._dull, end)
        self.complete = started and not self._turns and not self._dull
        self._merge_overlaps()
        self._count_references()

    def close(self) -> None:
        """Nodes point at each other, and would otherwise keep their objects until the next collection."""
        self.pages.close()
        for node in self.nodes:
            node.obj = node.finder = None
            node.children.clear()
            node.holders.clear()
        for held in (self.nodes, self.roots, self._objects, self._buffers, self._turns, self._dull):
            held.clear()

    def _start(self, roots: Iterator[Root], deadline: Deadline) -> bool:
        for root in roots:
            obj, queue = root.place.get(root.key), deque[Node]()
            if id(type(obj)) not in _ATOMS or obj.__sizeof__() >= _LARGE_ATOM:
                if node := self._objects.get(id(obj)) or self._add(obj, 1, None, queue):
                    node.roots += (root,)
                    self.roots[root] = node
                self._read_some(queue, deadline)
                if queue:
                    self._turns.append(queue)
            if deadline.passed:
                return False
        return True

    def _take_turns(self, deadline: Deadline) -> None:
        """So that one sprawling object doesn't use up the time of the frame beside it."""
        while self._turns and not deadline.passed:
            queue = self._turns.popleft()
            self._read_some(queue, deadline)
            if queue:
                self._turns.append(queue)

    def _read_some(self, queue: deque[Node], deadline: Deadline) -> None:
        for _ in range(_TURN):
            if not queue:
                return
            node = queue.popleft()
            node.unread = False
            try:
                self._read_node(node, queue, deadline)
            except Exception:  # noqa: BLE001 - a half-made object, or a library that has changed inside
                node.estimated = True
            if deadline.passed:
                return

    def _read_node(self, node: Node, queue: deque[Node], deadline: Deadline) -> None:
        obj, adapter, effort = node.obj, node.adapter, self.effort
        node.size += adapter.size(obj) * node.weight
        for buffer in adapter.buffers(obj):
            self._link_buffer(node, buffer)
        length = adapter.length(obj)
        in_sample = node.weight > 1
        if length <= (16 if in_sample else 48) or (length <= _MOST_WEIGHTS and _lists_weights(node)):
            self._link(node, adapter.references(obj), node.weight, queue)
            return
        sample_size = 16 if in_sample else effort.sample_size
        items = adapter.references(obj) if length <= sample_size else adapter.some(obj, sample_size)
        scale = 1 if length <= sample_size else length / len(items)
        groups = sampling.choose(items, self._limit_for)
        del items  # it would count as a holder
        for group, weight in groups:
            if weight * scale > 1:
                node.estimated = True
                self.is_sampled |= scale > 1 or id(type(group[0])) not in _ATOMS
            for start in range(0, len(group), 1024):
                if start and deadline.passed:
                    node.unread = True
                    return
                part = group if len(group) <= 1024 else group[start : start + 1024]
                self._link(node, part, node.weight * weight * scale, queue)

    def _limit_for(self, item: object) -> int:
        if id(type(item)) in _ATOMS:
            return 48
        adapter = self.adapter_for(type(item))
        return self.effort.arrays if adapter.is_array or adapter.is_whole else self.effort.objects

    def _link(self, holder: Node, items: list[Any], weight: float, queue: deque[Node]) -> None:
        counts = list(map(sys.getrefcount, items))
        for item, count in zip(items, counts, strict=True):
            holders = count - _OUR_REFERENCES
            if id(type(item)) in _ATOMS and (size := item.__sizeof__()) < _LARGE_ATOM:
                if holders == 1:
                    holder.size += (size + 15 & -16) * weight
                elif holders <= 4:
                    holder.shared += (size + 15 & -16) * weight
                continue
            node = self._objects.get(id(item))
            if node is None:
                # What a sample's items have in common is there once, not once for each of them.
                is_own = holders <= 1 or (holders <= 4 and weight > holder.weight)
                node = self._add(item, weight if is_own else max(1, weight / holders), holder, queue)
            if node is not None:
                holder.children.append(node)
                node.holders.append(holder)

    def _add(self, obj: Any, weight: float, finder: Node | None, queue: deque[Node]) -> Node | None:
        adapter = self.adapter_for(type(obj))
        if adapter is OPAQUE or id(obj) in self.fences or id(type(obj)) in self.fences:
            return None
        if adapter.role is Role.CLASS and not (finder is None and safe.is_users_class(obj)):
            return None
        if adapter.role is Role.MODULE and not (finder is None and safe.is_users_module(obj)):
            return None
        node = self._objects[id(obj)] = Node(obj, adapter, weight, finder)
        self.nodes.append(node)
        (self._dull if adapter.is_dull and finder else queue).append(node)
        return node

    def _link_buffer(self, holder: Node, buffer: Buffer) -> None:
        if not buffer.size:
            return
        key = (buffer.address, buffer.size) if buffer.address else buffer.key or object()
        node = self._buffers.get(key)
        if node is None:
            node = self._buffers[key] = Node(None, OBJECT, holder.weight, holder)
            self.nodes.append(node)
            node.buffer, node.unread = buffer, False
            size, estimated = buffer.size, False
            if buffer.address and size >= _MAPPED:
                size, estimated = self.pages.resident(buffer.address, size, self.effort.exact_pages)
            node.size, node.estimated = size * node.weight, estimated or buffer.estimated
        else:
            if holder.adapter is node.holders[0].adapter:  # shared within a sample, so there is only one
                node.size, node.weight = node.size / node.weight, 1
            _combine(node, buffer)
        holder.children.append(node)
        node.holders.append(holder)

    def _merge_overlaps(self) -> None:
        """Libraries lend each other memory, and then each reports it."""
        placed = [
            (node.buffer, node) for node in self._buffers.values() if node.buffer and node.buffer.address
        ]
        placed.sort(key=lambda pair: (pair[0].address, -pair[0].size))
        outer, end = None, 0
        for buffer, node in placed:
            assert buffer.address
            if outer is None or buffer.address + buffer.size > end:
                outer, end = node, buffer.address + buffer.size
                continue
            _combine(outer, buffer)
            for holder in node.holders:
                holder.children[holder.children.index(node)] = outer
            outer.holders += node.holders
            node.holders, node.size = [], 0

    def _count_references(self) -> None:
        for node in self.nodes:
            if node.buffer:
                counted = sum(holder.adapter.counts_sharers for holder in node.holders)
                node.outside = (node.buffer.sharers or 0) > counted
                continue
            references = sys.getrefcount(node.obj) - _OUR_REFERENCES
            try:
                references = node.adapter.holder_count(node.obj, references)
            except Exception:  # noqa: BLE001 - a library that no longer says
                references = sys.maxsize
            node.outside = references > len(node.holders) + len(node.roots)
            # The code that is reporting an error holds it for a moment longer.
            if node.outside and node.roots and all(root.kind == "traceback" for root in node.roots):
                node.outside = False


def _lists_weights(container: Node) -> bool:
    """Tell whether it is one of a model's or an optimizer's own containers."""
    finder = container.finder
    for _ in range(4):
        if finder is None or finder.adapter.claim:
            break
        finder = finder.finder
    return container.weight == 1 and finder is not None and finder.adapter.claim > 0


def _combine(node: Node, other: Buffer) -> None:
    """Keep what either library knows about a buffer that both report."""
    assert node.buffer
    if other.pool != node.buffer.pool or other.sharers != node.buffer.sharers:
        sharers = node.buffer.sharers or other.sharers
        node.buffer = node.buffer._replace(pool=node.buffer.pool or other.pool, sharers=sharers)
