"""What a library module can say. Override only what applies. A library is never imported, only looked for."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from jupyter_memwatch.clusters.pins import ClusterFacts
from jupyter_memwatch.heap.adapter import Adapter
from jupyter_memwatch.libraries.errors import ErrorForm, Shortage
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.training.calls import Call
from jupyter_memwatch.training.log import Trace
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.training.runs import Runs

_POOLED = frozenset(("tensorflow", "tf_keras", "jax", "jaxlib", "polars", "pyarrow"))


@dataclass(frozen=True, kw_only=True)
class GpuUse:
    """How a framework takes VRAM."""

    name: str
    title: str
    started: bool  # its settings are frozen
    restrained: bool = False  # told to grow as needed, or capped
    share_at_start: str | None = None  # of the card, in words, if it takes that up front
    grow_code: str | None = None  # makes it take memory only as needed
    cap_code: Callable[[int, int], str] | None = None  # from a cap and the card's size
    release_code: str | None = None  # gives its cache back, with no restart
    splitters: Callable[[Mapping[str, Any], int], dict[str, int]] | None = (
        None  # variables that pin fragments
    )
    defragment: Remedy | None = None


class Failure(NamedTuple):
    """An error that came from a cluster's worker, in words."""

    message: str
    remedies: tuple[Remedy, ...]


class Library:
    name: str
    adapters: Mapping[str, Adapter] = {}  # by "package.ClassName"; subclasses match too
    plain_bases: tuple[str, ...] = ()  # classes, named likewise, that never look at their instances' data
    error_forms: tuple[ErrorForm, ...] = ()  # its words for a failed allocation
    # Its functions that free or replace its objects without the GIL. To read one meanwhile can crash.
    unsafe_calls: tuple[str, ...] = ()

    def match(self, cls: type) -> Adapter | None:
        """For classes that have no name or base to go by."""
        return None

    def release_caches(self) -> int:
        """Empties its allocators' caches, and returns the bytes of VRAM that this gave up."""
        return 0

    def idle_bytes(self) -> int:
        """The RAM that its own allocator has freed and kept, if it can say so exactly."""
        return 0

    def idle_pool_note(self, min_bytes: int) -> str | None:
        """What its pool keeps that no command can give back."""
        return None

    def float32_note(self) -> str | None:
        """Why float32 costs its users nothing."""
        return None

    def gpu_use(self) -> GpuUse | None:
        """None unless it uses a GPU, or will."""
        return None

    def gpu_oom_remedies(self) -> list[Remedy]:
        """For its own error in a training loop that the user wrote."""
        return []

    def training_hooks(self, runs: Runs) -> list[Target]:
        """The methods to watch, whose listeners tell `runs` of calls and epochs."""
        return []

    def call_in(self, trace: Trace, namespace: Mapping[str, Any]) -> Call | None:
        """The call of a model that a traceback, or a running step's stack, passes through."""
        return None

    def failure(self, error: BaseException, shortage: Shortage | None, facts: ClusterFacts) -> Failure | None:
        """Return None unless memory ran out on a cluster's worker. `shortage` is what the error says."""
        return None


def is_backend(framework: str) -> bool:
    """False for a framework that Keras imported and won't use."""
    return getattr(sys.modules.get("keras.src.backend.config"), "_BACKEND", None) in (None, framework)


def has_own_pool(package: str) -> bool:
    """Tell whether a library has an allocator of its own, which keeps what its calls have freed."""
    return package in _POOLED or (package == "keras" and not is_backend("torch"))
