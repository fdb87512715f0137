"""The large things that a frame's finished lines have made, where their size can be told at a glance."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import reduce
from types import FrameType
from typing import Any, NamedTuple

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.frame_locals import read_locals
from jupyter_memwatch.heap.pages import PageMap
from jupyter_memwatch.libraries.numpy import address
from jupyter_memwatch.peaks import bytecode

MADE_WITH_THE_GIL = (bytes, bytearray, str, list, tuple)
LEAP = 16 * 2**20  # a rise that is large enough to be matched with a result


class Result(NamedTuple):
    """It keeps nothing alive."""

    maker: bytecode.Instruction
    size: int
    address: int | None  # of an array, whose pages may never have been written

    def written(self) -> int:
        if self.address is None:
            return self.size
        with closing(PageMap()) as pages:
            return pages.resident(self.address, self.size, exact_up_to=0)[0] if pages.can_tell else 0


def results_in(frame: FrameType, offset: int) -> Iterator[Result]:
    """Yield the arrays and built-in containers made on the way to `offset`, latest first."""
    kept = bytecode.kept_results(frame.f_code, offset)
    variables, seen = read_locals(frame, limit=40) if kept else {}, set()

    def find(name: str, *path: str) -> Any:
        return reduce(_part, path, variables.get(name, dict.get(frame.f_globals, name)))

    for maker, path, inputs in kept:
        value = find(*path)
        is_array = type(value) is safe.attribute(sys.modules.get("numpy"), "ndarray")
        # An array's own size includes its data only if it is no view.
        is_sized = is_array or any(type(value) is kind for kind in MADE_WITH_THE_GIL)
        size = sys.getsizeof(value) if is_sized and id(value) not in seen else 0
        if size >= LEAP and not any(find(name) is value for name in inputs):
            seen.add(id(value))
            yield Result(maker, size, address(value) if is_array else None)


def _part(value: Any, name: str) -> Any:
    if name != bytecode.NEWEST:
        return safe.attribute(value, name)
    with suppress(RuntimeError):  # the dictionary has changed meanwhile
        items = value if type(value) is list else value.values() if type(value) is dict else ()
        return next(reversed(items), None)
    return None
