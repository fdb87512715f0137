"""A scan as the rules see it: the large things in the heap, within a time budget, and the price of a fix."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.buffers import SharedBuffer, visible
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.paths import without_instance_dicts
from jupyter_memwatch.heap.prices import Budget, Price
from jupyter_memwatch.heap.scan import HeapScan, is_library_object
from jupyter_memwatch.model import Origin
from jupyter_memwatch.source.lineage import Lineage

Prices = Mapping[str, Callable[[HeapScan, Node, Sequence[SharedBuffer], Budget], Price]]  # by fix

_CROWD = 8  # a container of more arrays than this gets one finding for them all
_MAX_SUBJECTS, _MAX_LARGEST, _MAX_GROUP = 24, 8, 8


class Subject(NamedTuple):
    """What a finding about arrays would name: an array, or the frame or collection that holds it."""

    name: str
    node: Node
    origin: Origin | None


class Scan:
    def __init__(
        self, heap: HeapScan, lineage: Lineage, budget: Budget, prices: Prices, is_quick: bool
    ) -> None:
        self.heap, self.min_bytes, self.is_quick = heap, budget.min_bytes, is_quick
        self.is_finished = budget.precision is not None  # no rule has been cut short
        self._lineage, self._budget, self._prices = lineage, budget, prices
        self._crowded: dict[Node, bool] = {}
        self._frame_sizes: dict[Node, float] = {}

    def price(self, fix: str, node: Node, buffers: Sequence[SharedBuffer]) -> Price:
        return self._prices[fix](self.heap, node, buffers, self._budget)

    @property
    def is_exact(self) -> bool:
        """Tell whether nothing was skipped, so that whatever the rules didn't find isn't there."""
        return self.is_finished and self.heap.graph.complete and not self.heap.graph.is_sampled

    @cached_property
    def read_in_full(self) -> set[str]:
        """Return the labels of the roots that the walk finished."""
        graph, ownership = self.heap.graph, self.heap.ownership
        if graph.complete:
            return {root.label for root in graph.roots}
        unread = ownership.mask(root for root, bit in ownership.bits.items() if ownership.reached(bit).unread)
        return {root.label for root in ownership.bits} - {root.label for root in ownership.roots_in(unread)}

    def has_time(self) -> bool:
        """Tell a rule whether it may take a further step."""
        self.is_finished &= not (late := self._budget.deadline.passed)
        return not late

    def largest(self, wanted: Callable[[Node], bool]) -> Iterator[Node]:
        """Yield objects that hold `min_bytes` or more, largest first, for as long as there is time."""
        totals = self.heap.ownership.totals
        found = [node for node in self._large_nodes if wanted(node)]
        for node in sorted(found, key=totals.__getitem__, reverse=True)[:_MAX_LARGEST]:
            if self.has_time():
                yield node

    def subjects(self) -> Iterator[list[Subject]]:
        """Yield groups that one statement made: first what the last cell touched, even with no time left."""
        for index, group in enumerate(self._groups):
            if not index or self.has_time():
                yield group

    def names(self, subject: Subject, buffers: Sequence[SharedBuffer]) -> tuple[str, ...]:
        """Return its name, then others that share its buffer."""
        others = self.heap.names_of(buffers[0].users) if len(buffers) == 1 else []
        inside = f"{subject.name}[", f"{subject.name}."
        return tuple(dict.fromkeys([subject.name, *(one for one in others if not one.startswith(inside))]))

    def holders(self, buffers: Iterable[SharedBuffer]) -> frozenset[str]:
        """Return every variable that keeps one of them alive."""
        return self.heap.variables_holding(buffer.allocations[0] for buffer in buffers)

    @cached_property
    def _large_nodes(self) -> list[Node]:
        totals = self.heap.ownership.totals.items()
        return [node for node, total in totals if total >= self.min_bytes and node.weight == 1]

    @cached_property
    def _groups(self) -> list[list[Subject]]:
        groups: dict[int, list[Subject]] = {}
        for node in self._holders_to_name()[:_MAX_SUBJECTS] if self._budget.precision else ():
            if found := self.heap.paths.name(node):
                subject = Subject(str(found[0]), found[1], self._lineage.origin(str(found[0])))
                key = id(subject.origin)  # two statements on one line have equal origins
                if subject.origin is None or len(groups.get(key, ())) >= _MAX_GROUP:
                    key = id(node)
                groups.setdefault(key, []).append(subject)
        return list(groups.values())

    def _holders_to_name(self) -> list[Node]:
        ownership = self.heap.ownership
        touched = ownership.mask(root for root in ownership.bits if root.label in self._lineage.touched)
        allocations = [node for node in self.heap.graph.buffers() if node.size >= self.min_bytes / 8192]
        allocations.sort(key=lambda node: (not ownership.masks[node] & touched, -node.size))
        sizes: dict[Node, float] = defaultdict(float)
        seen, largest = set(), 0.0
        for allocation in allocations:
            if largest >= self.min_bytes and not self.has_time():
                break
            buffer = self.heap.shared(allocation)
            if buffer not in seen and (node := self._holder_to_name(buffer)):
                sizes[node] += buffer.resident
                largest = max(largest, sizes[node])
            seen.add(buffer)
        nodes = [node for node, size in sizes.items() if size >= self.min_bytes]
        # A frame made of others goes before them, or their buffers would each be told of twice.
        for frame in [node for node in nodes if node.adapter.role is Role.TABLE][:_CROWD]:
            sizes[frame] = self._frame_size(frame)
        return sorted(nodes, key=lambda node: (not ownership.masks[node] & touched, -sizes[node]))

    def _holder_to_name(self, buffer: SharedBuffer) -> Node | None:
        """Return what a finding would name: the array, or the frame or collection that it is one part of."""
        scan = self.heap
        users = [user for user in buffer.users[:_CROWD] if scan.paths.roots[user].kind == "variable"]
        for user in sorted(users, key=partial(self._precedence, buffer)) if users[1:] else users:
            chain = scan.paths.chain(scan.whole(user))
            if any(map(is_library_object, chain[:-1])):
                continue
            if crowd := next(filter(self._is_crowded, without_instance_dicts(chain)[:-1]), None):
                return crowd
            is_small = buffer.resident < self.min_bytes and chain[-1] is user
            return chain[-2] if is_small and len(chain) > 1 else chain[-1]
        return None

    def _precedence(self, buffer: SharedBuffer, user: Node) -> tuple[float, float, float, str]:
        """Among arrays that see as much of a buffer, the walk's order must not decide which is named."""
        whole = self.heap.whole(user)
        frame_size = self._frame_size(whole) if whole.adapter.role is Role.TABLE else 0
        size = visible(user)  # a sliding window's is many times the buffer's
        return -min(size, buffer.allocated), -frame_size, size, self.heap.paths.roots[user].label

    def _frame_size(self, frame: Node) -> float:
        if frame not in self._frame_sizes:
            self._frame_sizes[frame] = sum(one.resident for one in self.heap.buffers_under(frame))
        return self._frame_sizes[frame]

    def _is_crowded(self, node: Node) -> bool:
        if node not in self._crowded:
            totals = self.heap.ownership.totals
            count = sum(child.weight for child in node.children[:256] if totals[child] >= 1000)
            self._crowded[node] = node.adapter.length(node.obj) > _CROWD and count > _CROWD
        return self._crowded[node]
