"""Choosing the items that stand for a large container."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any

_MAX_TYPES = 12


def size_hint(obj: Any) -> int:
    """A guess that costs next to nothing, good only for deciding what to look at first."""
    kind = type(obj)
    if kind is int or kind is float or obj is None:
        return 0
    if kind is str or kind is bytes:
        return len(obj)
    if kind is list or kind is dict or kind is tuple or kind is set:
        return 256 * len(obj)
    size = array_bytes(obj)
    return size if size and obj.base is None else 2**20 + size


def array_bytes(obj: Any) -> int:
    """0 unless it is a plain numpy array."""
    return obj.nbytes if type(obj) is getattr(sys.modules.get("numpy"), "ndarray", None) else 0


def sample_values(values: Any) -> Any:
    """About 4,000 of a numpy array's values, with the last."""
    np = sys.modules["numpy"]
    if not values.size:
        return values.ravel()
    return values[np.unravel_index(np.append(uneven(values.size, 4095), values.size - 1), values.shape)]


def uneven(length: int, count: int) -> Any:
    """Pick positions in steps of the golden ratio, which fall into no rhythm with rows or columns."""
    return (sys.modules["numpy"].arange(count) * 0.6180339887498949 % 1 * length).astype("int64")


def spread(length: int, count: int) -> slice:
    """At most `count` positions over a sequence. An odd step sees both halves of alternating items."""
    return slice(None, None, 1 if length <= count else -(-length // count) | 1)


def choose(items: list[Any], limit_for: Callable[[object], int]) -> list[tuple[list[Any], float]]:
    """Groups of items, each with the number of items that one of them stands for.

    Each type is sampled apart, so that one array among ten thousand strings is found, and counted once.
    """
    chosen = []
    for group in _by_type(items):
        limit = limit_for(group[0])
        if len(group) > limit:
            giants, group = _split_off_giants(group)
            chosen += [(giants, 1.0)] if giants else []
        sample = group if len(group) <= limit else group[spread(len(group), min(limit, 256))]
        chosen.append((sample, len(group) / len(sample)))
    return chosen


def _by_type(items: list[Any]) -> Iterator[list[Any]]:
    types = list(map(id, map(type, items)))
    counts = Counter(types)
    if len(counts) == 1:
        yield items
        return
    common = {kind for kind, count in counts.most_common(_MAX_TYPES) if count > 8}
    for kind in common:
        yield list(compress(items, map(kind.__eq__, types)))
    rare = list(compress(items, map((counts.keys() - common).__contains__, types)))
    yield from ([item] for item in rare[: 8 * len(counts)])


def _split_off_giants(group: list[Any]) -> tuple[list[Any], list[Any]]:
    """A sample either misses an item far larger than the rest, or multiplies it."""
    kind = type(group[0])
    if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
        sizes = list(map(vars(kind)["nbytes"].__get__, group))
    elif kind is list or kind is dict or kind is bytes or kind is str:
        sizes = list(map(len, group))
    else:
        return [], group
    bound = max(4096, 16 * sum(sizes) // len(sizes))
    return list(compress(group, map(bound.__lt__, sizes))), list(compress(group, map(bound.__ge__, sizes)))
