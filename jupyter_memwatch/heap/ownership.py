"""Which roots keep each byte alive.

Every root that reaches something sizeable gets a bit, and every node the bits of the roots that reach
it. Dropping a set of roots frees the nodes that have no other bit.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice
from operator import or_

from jupyter_memwatch.heap.adapter import Pool
from jupyter_memwatch.heap.nodes import SMALL_BLOCK, Node, Root, RootKind
from jupyter_memwatch.heap.walk import Graph

OUTSIDE = 1  # held by something that the walk did not find
MINOR = 2  # held by a root too small for a bit of its own
CUT = 4  # held through one of the references that a plan would cut

_SIZEABLE = 1000


def tolerance(size: float) -> float:
    """Return how far a fix may miss its promise."""
    return max(size / 10, 16 * 2**20)


@dataclass
class Tally:
    ram: float = 0
    gpu: float = 0
    objects: float = 0  # the part of `ram` in small objects and blocks, whose pages may stay
    shared: float = 0  # beside `ram`: numbers and strings that others hold too
    pooled: Counter[Pool] = field(default_factory=Counter)  # the parts of `ram` that a library will keep
    estimated: bool = False
    unread: bool = False

    def add(self, other: Tally) -> None:
        self.ram += other.ram
        self.gpu += other.gpu
        self.objects += other.objects
        self.shared += other.shared
        if other.pooled:
            self.pooled.update(other.pooled)
        self.estimated |= other.estimated
        self.unread |= other.unread

    def count(self, node: Node) -> None:
        if node.buffer is None:
            self.ram += node.size
            self.objects += node.size
            self.shared += node.shared
        elif node.buffer.on_gpu:
            self.gpu += node.size
        else:
            self.ram += node.size
            if node.buffer.pool:
                self.pooled[node.buffer.pool] += int(node.size)
            elif node.buffer.size < SMALL_BLOCK:
                self.objects += node.size
        self.estimated |= node.estimated or node.unread
        self.unread |= node.unread and not node.adapter.is_dull


class Ownership:
    def __init__(
        self, graph: Graph, *, wanted: Iterable[Root] = (), cuts: Iterable[tuple[Node, Node]] = ()
    ) -> None:
        """Give `wanted` roots a bit however small they are. `cuts` are pairs of holder and held."""
        self.graph = graph
        self.totals = _totals(graph)
        ranked = dict.fromkeys([*wanted, *self._sizeable_roots()])
        self.bits = {root: CUT << index for index, root in enumerate(ranked, 1)}
        self._roots = list(ranked)
        self.hidden = self.mask(root for root in ranked if root.is_hidden)
        self.variables = self.mask(root for root in ranked if root.kind == "variable") | MINOR
        self.masks = self._spread(Counter(cuts))
        self.tallies: dict[int, Tally] = defaultdict(Tally)
        for node, mask in self.masks.items():
            self.tallies[mask].count(node)
        self._by_bit: dict[int, list[int]] = defaultdict(list)
        for mask in self.tallies:
            for bit in _bits_of(mask):
                self._by_bit[bit].append(mask)

    def mask(self, roots: Iterable[Root]) -> int:
        return sum({self.bits.get(root, 0) for root in roots})

    def of_kind(self, *kinds: RootKind) -> int:
        return self.mask(root for root in self.bits if root.kind in kinds)

    def own_data(self, bits: int, *, beside: int, least: float) -> list[int]:
        """Return the masks of sizeable data that these roots hold and no other does, those `beside` apart."""
        own = (mask for mask in self.masks_with(bits) if not mask & ~(bits | beside | OUTSIDE))
        sizes = {mask: self.tallies[mask].ram + self.tallies[mask].gpu for mask in own}
        return sorted((mask for mask in sizes if sizes[mask] >= least), key=sizes.__getitem__, reverse=True)

    def roots_in(self, mask: int) -> list[Root]:
        return [self._roots[bit.bit_length() - CUT.bit_length() - 1] for bit in _bits_of(mask) if bit > CUT]

    def reaching(self, nodes: Iterable[Node]) -> int:
        """Return the bits of all that keeps any of these nodes alive."""
        return reduce(or_, map(self.masks.__getitem__, nodes), 0)

    def masks_with(self, bits: int) -> set[int]:
        return {mask for bit in _bits_of(bits) for mask in self._by_bit.get(bit, ())}

    def reached(self, bits: int, where: Callable[[int], bool] = bool) -> Tally:
        """Add up what any of these roots keeps alive."""
        total = Tally()
        for mask in filter(where, self.masks_with(bits)):
            total.add(self.tallies[mask])
        return total

    def freed(self, bits: int) -> Tally:
        """Add up what only these roots keep alive."""
        return self.reached(bits, lambda mask: not mask & ~bits)

    def _sizeable_roots(self) -> Iterator[Root]:
        """Yield first the roots that reach the largest things."""
        sizeable, seen = [node for node, total in self.totals.items() if total >= _SIZEABLE], set[Node]()
        sizeable.sort(key=self.totals.__getitem__, reverse=True)
        roots = (root for start in sizeable for node in ancestors([start], seen) for root in node.roots)
        return islice(roots, self.graph.effort.owners)

    def _spread(self, cuts: Counter[tuple[Node, Node]]) -> dict[Node, int]:
        masks = {node: OUTSIDE if node.outside else 0 for node in self.graph.nodes}
        for root, node in self.graph.roots.items():
            masks[node] |= self.bits.get(root, MINOR)
        children = {holder: Counter(holder.children) for holder, _ in cuts}
        for (holder, held), count in cuts.items():
            masks[held] |= CUT
            children[holder][held] -= count
        queue, waiting = deque(self.graph.nodes), set(self.graph.nodes)
        while queue:
            node = queue.popleft()
            waiting.remove(node)
            mask = masks[node]
            for child in +children[node] if node in children else node.children:
                if mask & ~masks[child]:
                    masks[child] |= mask
                    if child not in waiting:
                        waiting.add(child)
                        queue.append(child)
        return masks


def _totals(graph: Graph) -> dict[Node, float]:
    """Return the bytes that the walk first found through each node."""
    totals = {node: node.size + node.shared for node in graph.nodes}
    for node in reversed(graph.nodes):
        if node.finder:
            totals[node.finder] += totals[node]
    return totals


def _bits_of(mask: int) -> Iterator[int]:
    while mask:
        yield mask & -mask
        mask &= mask - 1


def ancestors(starts: Iterable[Node], seen: set[Node] | None = None) -> Iterator[Node]:
    """Yield the nodes and all that holds them, nearest first."""
    return search(starts, lambda node: node.holders, seen)


def descendants(starts: Iterable[Node], through: Callable[[Node], bool] = bool) -> Iterator[Node]:
    """Yield the nodes and all that they hold, nearest first. Look only inside those that pass `through`."""
    return search(starts, lambda node: node.children if through(node) else [])


def search(
    starts: Iterable[Node], following: Callable[[Node], Iterable[Node]], seen: set[Node] | None = None
) -> Iterator[Node]:
    """Yield the nodes and all that they lead to, nearest first. Skip those in `seen`, and add the rest."""
    seen = set() if seen is None else seen
    queue = deque(starts)
    while queue:
        node = queue.popleft()
        if node not in seen:
            seen.add(node)
            yield node
            queue += following(node)
