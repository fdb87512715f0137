"""What a fix is, and what it works with."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

from jupyter_memwatch import clock, libraries
from jupyter_memwatch.clusters.pins import ClusterFacts
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.fixes.arguments import Arguments
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Role
from jupyter_memwatch.heap.buffers import SharedBuffer, is_block, looks_written
from jupyter_memwatch.heap.names import Name
from jupyter_memwatch.heap.nodes import FOR_A_FIX, UNSAMPLED, Node, Root
from jupyter_memwatch.heap.ownership import descendants, tolerance
from jupyter_memwatch.heap.prices import Budget, CellsAbout, Price
from jupyter_memwatch.heap.scan import HeapScan, Namespace
from jupyter_memwatch.heap.slots import Slot, resolve
from jupyter_memwatch.heap.verdicts import Verdict
from jupyter_memwatch.heap.walk import walk
from jupyter_memwatch.model import Offer
from jupyter_memwatch.plan.planner import Planner
from jupyter_memwatch.probes.limits import ROOM_FOR_NUMPY, ROOM_TO_WALK, address_space, read_ram
from jupyter_memwatch.source.lineage import Lineage
from jupyter_memwatch.text import format_size

_SPARE = 32 * 2**20  # of the free memory, which a fix leaves alone
_MAX_PIECES, _SMALL_PIECE = 5000, 2**14  # changing an array takes about 2 kB, and a small one returns little
_MAX_PLANNED = 24  # a price looks at this many of a container's arrays, and assumes that the rest are alike
_PROGRESS_SECONDS = 2

Item = TypeVar("Item")


class Blocked(Exception):
    """Its text completes a sentence such as "X can't be converted, because ..."."""


@dataclass
class Result:
    """What a fix did, before it is measured. It holds none of the user's objects."""

    summary: str
    notes: list[str] = field(default_factory=list)
    code: list[str] = field(default_factory=list)
    dropped: list[Root] = field(default_factory=list)  # IPython's references that the fix removed
    after_cell: str | None = None  # the id of the cell that the code belongs below
    closing_notes: Callable[[], list[str]] = list  # called after garbage and caches have been freed
    elsewhere: Callable[[], str] | None = None  # says what came back, where most of that is not the kernel's


class Fix:
    """A `%memwatch` command about variables. The magic's help and dispatch come from these attributes."""

    name: str
    usage: str
    summary: str
    options: tuple[str, ...] = ()
    synonyms: tuple[str, ...] = ()  # what people type in its place
    needs_names = True
    changes_data = True

    def price(self, scan: HeapScan, node: Node, buffers: Sequence[SharedBuffer], budget: Budget) -> Price:
        """Return what the fix would give back from `node`, or from just `buffers` of it. Changes nothing."""
        return Price()

    def apply(self, workspace: Workspace, arguments: Arguments) -> Result:
        """Plan afresh, call `keep_promise`, and make the change completely or not at all."""
        raise NotImplementedError


@dataclass
class Workspace:
    """What a fix is given."""

    namespace: Namespace
    lineage: Lineage
    planner: Planner
    min_bytes: int
    known: list[str]  # the largest variables of the last scan
    verdicts: dict[int, Verdict]  # of earlier precision checks
    on_release: Callable[[], object]  # to call when the allocators have given back what they could
    cells_about: CellsAbout
    clicked: Offer | None = None  # the button, unless the command was typed
    clusters: Callable[[], ClusterFacts | None] = lambda: None  # asks afresh; None if there is no cluster

    def slot(self, name: Name) -> Slot:
        if name.variable not in self.namespace.variables:
            newest = islice(reversed(self.namespace.variables), 5000)
            by_lower_case = {one.lower(): one for one in newest if self.namespace.is_variable(one)}
            near = difflib.get_close_matches(name.variable.lower(), by_lower_case, n=3)
            hint = f"Did you mean {' or '.join(by_lower_case[one] for one in near)}? " if near else ""
            raise Refusal(f"There is no variable {name.variable}. {hint}%memwatch vars lists the large ones.")
        return resolve(name, self.namespace.variables)

    def node(self, scan: HeapScan, name: Name) -> Node | None:
        return scan.graph.node_of(self.slot(name).get())

    def type_name(self, name: Name) -> str:
        return safe.type_name(self.slot(name).get())

    @contextmanager
    def scan(self, names: Sequence[Name], *, every_array: bool = False) -> Iterator[HeapScan]:
        """Walk the heap. With `every_array`, walk again unsampled if an array or a holder may be missing."""
        if address_space() < (ROOM_FOR_NUMPY if every_array else ROOM_TO_WALK):
            raise MemoryError
        first = [*(name.variable for name in names), *self.known]
        with walk(self.namespace.roots(first), FOR_A_FIX, libraries.adapter_for) as graph:
            scan = HeapScan(graph)
            for name in names if every_array else ():
                if (node := self.node(scan, name)) and (obstacle := too_many_pieces(node)):
                    raise Refusal(f"{name} can't be changed, because {obstacle}. Nothing was changed.")
            if not self._needs_closer_look(scan, names, every_array):
                yield scan
                return
        with walk(self.namespace.roots(first), UNSAMPLED, libraries.adapter_for) as graph:
            yield HeapScan(graph)

    def _needs_closer_look(self, scan: HeapScan, names: Sequence[Name], every_array: bool) -> bool:
        nodes = [self.node(scan, name) for name in names]
        is_missed = any(node is None and name.steps for name, node in zip(names, nodes, strict=True))
        if is_missed and (scan.graph.is_sampled or not scan.graph.complete):
            return True
        # An outside reference may be gone by the second walk, as when another thread was reading our frames.
        arrays = (node for node in descendants(filter(None, nodes)) if node.adapter.is_array)
        return every_array and any(node.weight > 1 or node.outside or node.unread for node in arrays)

    def keep_promise(self, gain: float) -> None:
        """Raise Refusal if `gain` falls well short of the figure on the button that was clicked."""
        promised = self.clicked.bytes if self.clicked else None
        if promised is not None and gain < promised - tolerance(promised):
            cause = f"this would now give back {format_size(max(gain, 0))} and not {format_size(promised)}"
            raise Refusal.because(cause, "Look at the advice again.")


def check_in_ram(scan: HeapScan, buffer: SharedBuffer) -> None:
    """Raise Blocked if the buffer's size is a guess, and copying out of it could raise memory."""
    if not (scan.graph.pages.can_tell or all(map(looks_written, buffer.allocations))):
        doubt = "if this is a memory map or was never written, a copy would take more"
        raise Blocked(f"this system doesn't say what is in RAM, and {doubt}")


def too_many_pieces(node: Node) -> str | None:
    """Give a reason to refuse, if `node` holds so many small arrays that a fix costs more than it returns."""
    inside = list(descendants([node]))
    count = sum(one.weight for one in inside if one.adapter.role is Role.ARRAY)
    size = sum(one.size for one in inside if one.buffer)
    if count <= _MAX_PIECES or size >= count * _SMALL_PIECE:
        return None
    join = "its .copy()" if node.adapter.role is Role.TABLE else "np.stack or np.concatenate"
    return f"it is in over {_MAX_PIECES:,} small pieces; join them first, with {join}"


def are_alike(node: Node, buffers: Sequence[SharedBuffer]) -> bool:
    """Tell whether a few buffers can stand for all, as in a list of images but not in a frame's columns."""
    if any(is_block(buffer.users[0]) for buffer in buffers):
        return False
    return safe.is_a(node.obj, list) or sum(buffer.weight for buffer in buffers) > _MAX_PLANNED


def representatives(node: Node, buffers: Sequence[SharedBuffer]) -> tuple[Sequence[SharedBuffer], float]:
    """Return the buffers worth planning for a price, and the factor that scales them up to all."""
    few = buffers[:_MAX_PLANNED] if are_alike(node, buffers) else buffers
    return few, sum(one.resident for one in buffers) / (sum(one.resident for one in few) or 1)


def with_progress(items: Sequence[Item], doing: str) -> Iterator[Item]:
    """Yield the items, and print a count every few seconds."""
    due = clock.monotonic() + _PROGRESS_SECONDS
    for count, item in enumerate(items):
        if clock.monotonic() > due:
            print(f"{doing}: {count:,} of {len(items):,}", flush=True)
            due = clock.monotonic() + _PROGRESS_SECONDS
        yield item


def headroom() -> float:
    """Return what a fix may allocate."""
    available = read_ram().available
    return float("inf") if available is None else max(available - _SPARE, available / 2)


def why_hint(name: Name) -> str:
    return f"Nothing was changed. %memwatch why {name} shows who holds it."
