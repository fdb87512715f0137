"""The pieces of the graph of who holds what."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from jupyter_memwatch import clock
from jupyter_memwatch.heap.adapter import Adapter, Buffer

RootKind = Literal["variable", "output", "traceback", "script", "figure"]

TRACEBACK = "the last traceback"  # the label of its roots
REMOVE = object()


# Smaller blocks share their pages with neighbours, so freeing them may return little.
SMALL_BLOCK = 60_000


@dataclass(eq=False, slots=True)
class Root:
    """One reference that the graph starts from: an entry of a dictionary."""

    label: str
    kind: RootKind
    place: dict[Any, Any]
    key: object
    blank: object = REMOVE  # what dropping it leaves in the entry

    @property
    def is_hidden(self) -> bool:
        """Whether it is one of IPython's references, which a fix may drop."""
        return self.kind in ("output", "traceback", "script")


class Node:
    """An object, or a buffer. In a sample, it stands for `weight` others like it."""

    __slots__ = (
        "adapter", "buffer", "children", "estimated", "finder", "holders", "obj",
        "outside", "roots", "shared", "size", "unread", "weight",
    )  # fmt: skip

    def __init__(self, obj: object, adapter: Adapter, weight: float, finder: Node | None) -> None:
        self.obj: Any = obj
        self.adapter = adapter
        self.weight = weight
        self.finder = finder  # the holder through which the walk first came here
        self.buffer: Buffer | None = None
        self.children: list[Node] = []  # these two have an entry for each reference
        self.holders: list[Node] = []
        self.roots: tuple[Root, ...] = ()
        self.size = 0.0  # its own bytes, with the numbers and strings that only it holds
        self.shared = 0.0  # numbers and strings that others hold too
        self.estimated = False
        self.unread = True  # the walk ran out of time before it looked inside
        self.outside = False  # it has references that the walk did not find


@dataclass(frozen=True)
class Effort:
    """How hard to look."""

    seconds: float  # for the walk
    sample_size: int  # how many items of a container are sorted by type
    objects: int  # more items of one type than this are sampled
    arrays: int  # the same, for arrays
    exact_pages: int  # the residency of a larger buffer is sampled
    owners: int  # how many roots are told apart


AFTER_CELL = Effort(0.006, sample_size=1024, objects=48, arrays=48, exact_pages=2**22, owners=128)
ON_DEMAND = Effort(0.25, sample_size=50_000, objects=512, arrays=4096, exact_pages=2**30, owners=1024)
# Each item that is looked at may have to be read from the disk.
WITH_OVERFLOW = Effort(0.25, sample_size=1024, objects=128, arrays=256, exact_pages=2**30, owners=1024)
FOR_A_FIX = Effort(1.0, sample_size=50_000, objects=512, arrays=4096, exact_pages=2**34, owners=1024)
UNSAMPLED = Effort(10.0, sample_size=10**6, objects=10**6, arrays=10**6, exact_pages=2**34, owners=1024)


class Deadline:
    """In processor time, so that a busy machine doesn't change what a scan finds.

    Windows adds to that time 16 ms at once, so the same time must have passed on the wall clock too.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._end = clock.thread_time() + self._seconds
        self._earliest = clock.monotonic() + self._seconds

    @property
    def passed(self) -> bool:
        return clock.monotonic() > self._earliest and clock.thread_time() > self._end
