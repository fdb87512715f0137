"""Which results on the workers each variable keeps there."""

from __future__ import annotations

import gc
from collections import Counter, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import FrameType, TracebackType
from typing import Any, NamedTuple

from jupyter_memwatch.clusters.source import Kill
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.nodes import Deadline
from jupyter_memwatch.model import Cluster

_CONTAINERS = (list, tuple, set, frozenset, deque, dict)
_PASSAGES = (*_CONTAINERS, FrameType, TracebackType, BaseException)
_PACKAGES = ("dask", "dask_expr", "xarray")  # whose objects can lead to a future
_LONG = 10_000  # items


class Pin(NamedTuple):
    label: str  # a variable's name, or such as "Out[3]"
    is_variable: bool
    type: str
    keys: frozenset[Hashable]
    float32_code: str | None = None  # if it is float64 data that is stored on the workers


class Gather(NamedTuple):
    """A result that is being brought into the kernel."""

    name: str | None
    size: int
    piecewise_code: str | None  # does the same with no second copy


@dataclass(frozen=True, kw_only=True)
class ClusterFacts:
    """As of the last poll. It refers to none of the user's objects."""

    clusters: tuple[Cluster, ...] = ()
    limits: frozenset[int] = frozenset()  # of single workers
    pins: tuple[Pin, ...] = ()
    sizes: Mapping[Hashable, int] = field(default_factory=dict)
    kills: tuple[Kill, ...] = ()
    trimmable: int = 0
    gather: Gather | None = None  # the largest in the latest cell
    is_fresh: bool = False  # the schedulers have just answered a request of the user's

    def size_of(self, keys: Iterable[Hashable]) -> int:
        return sum(self.sizes.get(key, 0) for key in keys)

    @cached_property
    def by_variable(self) -> dict[str, int]:
        return {pin.label: self.size_of(pin.keys) for pin in self.pins if pin.is_variable}

    @cached_property
    def variables_by_key(self) -> Counter[Hashable]:
        return Counter(key for pin in self.pins if pin.is_variable for key in pin.keys)

    @cached_property
    def own_sizes(self) -> dict[Pin, int]:
        """Return what each pin keeps that no other variable does."""
        counts = self.variables_by_key
        return {
            pin: self.size_of(key for key in pin.keys if counts[key] == pin.is_variable) for pin in self.pins
        }


NO_CLUSTERS = ClusterFacts()


class KeyFinder:
    """Follows references and calls nothing: Dask's own search for futures can start tasks."""

    def __init__(self, key_of: Callable[[Any], Hashable], fences: Collection[int], seconds: float) -> None:
        self._key_of, self._fences, self._deadline = key_of, fences, Deadline(seconds)
        self._passable: dict[int, bool] = {}

    def keys_in(self, obj: object) -> frozenset[Hashable] | None:
        """Return the keys of the results that `obj` leads to, or None if the time ran out."""
        keys, seen, stack = set(), {id(obj)}, [obj]
        while stack:
            item = stack.pop()
            if (key := self._key_of(item)) is not None:
                keys.add(key)
            elif self._is_passable(item) and not self._is_long_data(item):
                if self._deadline.passed:
                    return None
                inside = [one for one in filter(gc.is_tracked, gc.get_referents(item)) if id(one) not in seen]
                seen.update(map(id, inside))
                stack += inside
        return frozenset(keys)

    def is_dasks(self, obj: object) -> bool:
        return safe.package_of(type(obj)) in _PACKAGES or self._key_of(obj) is not None

    def _is_passable(self, obj: object) -> bool:
        cls = type(obj)
        if id(cls) not in self._passable:
            is_own = safe.package_of(cls) in _PACKAGES or safe.is_users_class(cls)
            self._passable[id(cls)] = (is_own or issubclass(cls, _PASSAGES)) and id(cls) not in self._fences
        return self._passable[id(cls)] and id(obj) not in self._fences

    def _is_long_data(self, obj: Any) -> bool:
        """Judge a long container by its first item."""
        if not any(type(obj) is kind for kind in _CONTAINERS) or len(obj) < _LONG:
            return False
        return not self.is_dasks(next(iter(obj.values() if type(obj) is dict else obj)))
