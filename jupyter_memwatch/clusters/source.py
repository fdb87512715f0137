"""What an engine such as Dask must say about a cluster."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple, Protocol

from jupyter_memwatch.model import Cluster, ClusterReading


class Worker(NamedTuple):
    used: int  # its resident size
    limit: int | None = None
    managed: int = 0  # the part of `used` that is tasks' results
    spilled: int = 0
    is_busy: bool = False


class Peak(NamedTuple):
    now: int
    highest: int  # since the last reset


class Kill(NamedTuple):
    """A worker that was ended for its use of memory."""

    t: float
    worker: str
    used: int


class Unanswered(Exception):
    """The scheduler is slow, dead or closed."""


class Source(Protocol):
    """One cluster. Only the polling thread calls it, so a method may block. Each may raise Unanswered."""

    engine: str
    address: str

    def workers(self) -> Mapping[str, Worker]:
        """Return the workers by address, as last reported, less those in the kernel's own process."""

    def peaks(self, *, reset: bool) -> Mapping[str, Peak]:
        """Read the peaks of the workers that can tell. `reset` starts a new period."""

    def has_pending(self) -> bool:
        """Tell whether the kernel awaits any task's result. It asks nobody, and never raises."""

    def kills(self) -> list[Kill]: ...

    def sizes(self, keys: Collection[Hashable]) -> Mapping[Hashable, int]:
        """Size those results that the workers have now."""

    def trimmable(self) -> int:
        """Return at most what the workers' allocators would give back if asked."""


def summarise(source: Source, workers: Mapping[str, Worker]) -> Cluster:
    """Make a record whose size is the same for any number of workers."""
    every = workers.values()
    limits = [one.limit or 0 for one in every]
    fullest = max(every, key=lambda one: (one.used / (one.limit or math.inf), one.used), default=Worker(0))
    now = ClusterReading(
        used=sum(one.used for one in every),
        limit=sum(limits) if limits and all(limits) else None,
        spilled=sum(one.spilled for one in every),
        unmanaged=sum(max(0, one.used - one.managed) for one in every),
    )
    return Cluster(source.address, source.engine, len(workers), now, fullest.used, fullest.limit)
