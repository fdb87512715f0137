"""A library that keeps data and runs code in other processes."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from jupyter_memwatch.clusters.pins import ClusterFacts, Gather
from jupyter_memwatch.clusters.source import Source
from jupyter_memwatch.libraries.base import Library
from jupyter_memwatch.libraries.errors import Shortage
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.training.method_hooks import Target


class Failure(NamedTuple):
    """An error that came from a worker, in words."""

    message: str
    remedies: tuple[Remedy, ...]


class Engine(Library):
    packages: tuple[str, ...] = ()  # whose objects can lead to a handle on a result

    def sources(self) -> list[Source]:
        """List the clusters that the kernel is connected to. This runs around every cell, so don't block."""
        return []

    def work_mark(self) -> object:
        """Return a value that changes when the kernel submits work. This too runs around every cell."""
        return None

    def key_of(self, obj: Any) -> Hashable | None:
        """Return the key of the result that `obj` keeps on a worker, if it is a handle on one."""
        return None

    def stored_float32_code(self, obj: Any, name: str) -> str | None:
        """Return Python that converts `obj` on the workers, if it is float64 data that is stored there."""
        return None

    def gather_hooks(self, listener: Callable[[Any], None]) -> list[Target]:
        """List the methods that bring an object's values into the kernel."""
        return []

    def gather_of(self, obj: Any, name: str | None, stored: int) -> Gather | None:
        """Return None if the size is unknown. `stored` is what `obj` keeps on the workers."""
        return None

    def failure(self, error: BaseException, shortage: Shortage | None, facts: ClusterFacts) -> Failure | None:
        """Return None unless memory ran out on a worker. `shortage` is what the error's words say."""
        return None
