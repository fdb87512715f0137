"""What a fix would give back. Deleting is priced here, since a scan gives that figure for every variable."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.nodes import Deadline, Node, Root
from jupyter_memwatch.heap.ownership import CUT, OUTSIDE, Ownership, Tally, tolerance
from jupyter_memwatch.heap.precision import PrecisionCheck
from jupyter_memwatch.heap.slots import Slot
from jupyter_memwatch.heap.verdicts import Worst
from jupyter_memwatch.heap.walk import Graph
from jupyter_memwatch.probes import malloc

DATA = 2**16  # less than this is not worth dropping a reference for, or naming a holder of


# The cells that have run since a variable was made, or all for "", and those that are known to come.
CellsAbout = Callable[[str], list[str]]


class Budget(NamedTuple):
    """The limits on the work of pricing a fix."""

    deadline: Deadline
    precision: PrecisionCheck | None  # None where there is no room to read values
    cells_about: CellsAbout
    min_bytes: int  # a gain of less than half this is not worth a button


@dataclass(frozen=True, kw_only=True)
class Price:
    """All that a rule learns of a fix."""

    gain: int | None = None  # None where no figure can be promised
    size: int | None = None  # the bytes at stake, where only the fix can tell
    on_gpu: bool = False
    obstacle: str | None = None  # why the fix would be refused, to follow "because"
    damage: str | None = None  # how it would change values that matter
    is_pointless: bool = False
    kept_columns: tuple[str, ...] = ()  # that the fix would leave as they are
    worst: Worst | None = None  # the largest change that it would make to a value
    code: str | None = None  # Python that does what the refused fix can't

    @property
    def is_possible(self) -> bool:
        return not (self.obstacle or self.damage or self.is_pointless)


@dataclass
class Deletion:
    ownership: Ownership
    bits: int  # the references that go, IPython's included
    hidden: list[Root]
    freed: Tally
    held_outside: Tally  # would be freed too, if the references that the walk can't explain are garbage

    @property
    def promise(self) -> int | None:
        return None if self.is_doubtful else promise(self.freed)

    @property
    def reclaimable(self) -> int | None:
        """Unlike the promise, this counts on Python to return its small objects, where it ever does."""
        kept = sum(self.freed.pooled.values()) + (self.freed.objects if malloc.IS_FREE_THREADED else 0)
        is_guess = self.freed.estimated and not self.ownership.graph.pages.can_tell
        return None if self.is_doubtful or is_guess or kept > self.freed.ram / 10 else int(self.freed.ram)

    @property
    def is_doubtful(self) -> bool:
        return self.held_outside.ram > min(tolerance(self.freed.ram), max(self.freed.ram, DATA)) / 2


def promise(freed: Tally, doubtful: float = 0) -> int | None:
    """Return the bytes of RAM that come back, or None if too many of them may not."""
    doubtful += freed.objects + sum(freed.pooled.values())
    return int(freed.ram) if doubtful <= tolerance(freed.ram) / 2 and not freed.unread else None


def price_deletion(ownership: Ownership, bits: int, targets: list[Node]) -> Deletion:
    """Count IPython's references as gone if they lead to a target, or to data that no other variable has."""
    hidden = ownership.reaching(targets)
    for mask in ownership.masks_with(bits):
        tally = ownership.tallies[mask]
        if not mask & ownership.variables & ~bits and tally.ram + tally.gpu >= DATA:
            hidden |= mask
    hidden &= ownership.hidden
    bits |= hidden
    outside = ownership.reached(bits, lambda mask: mask & ~bits == OUTSIDE)
    return Deletion(ownership, bits, ownership.roots_in(hidden), ownership.freed(bits), outside)


def plan_deletion(graph: Graph, slots: list[Slot]) -> Deletion:
    targets, roots, cuts = [], [], []
    for slot in slots:
        if node := graph.node_of(slot.get()):
            targets.append(node)
            roots += [root for root in node.roots if root.place is slot.owner and root.key == slot.key]
            places = (slot.owner, safe.attributes(slot.owner))
            holders = (holder for holder in node.holders if any(holder.obj is place for place in places))
            if holder := next(holders, None):
                cuts.append((holder, node))
    ownership = Ownership(graph, wanted=roots, cuts=cuts)
    return price_deletion(ownership, ownership.mask(roots) | CUT, targets)


def survivors(deletion: Deletion) -> tuple[list[Node], list[Node]]:
    """Return the largest things that stay: those with a holder that the walk saw, and those without."""
    ownership = deletion.ownership
    named = deletion.bits & ~ownership.hidden
    large = ((node, mask) for node, mask in ownership.masks.items() if node.size >= DATA)
    left = [node for node, mask in large if mask & named and mask & ~deletion.bits]
    left.sort(key=lambda node: node.size, reverse=True)
    is_seen = {node: ownership.masks[node] & ~deletion.bits != OUTSIDE for node in left[:16]}
    return [node for node in is_seen if is_seen[node]], [node for node in is_seen if not is_seen[node]]
