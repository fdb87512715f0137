"""Reads an exception without running its methods, which may be the user's."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from jupyter_memwatch.advice import oom_messages
from jupyter_memwatch.advice.oom_messages import Shortage

_MAX_CHAIN = 8


def shortage_in(error: BaseException) -> Shortage | None:
    """The failed allocation that `error` is, or was raised from."""
    for link in _chain(error):
        if found := _shortage(link):
            return found
    return None


def trace_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """Each frame and its line, outermost first."""
    return list(traceback.walk_tb(_slot(error, "__traceback__")))


def _slot(error: BaseException, name: str) -> Any:
    return vars(BaseException)[name].__get__(error)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Not __context__: an error in an `except MemoryError` block is a different problem."""
    for _ in range(_MAX_CHAIN):
        if error is None:
            return
        yield error
        error = _slot(error, "__cause__")


def _shortage(error: BaseException) -> Shortage | None:
    lineage = {vars(type)["__qualname__"].__get__(cls) for cls in vars(type)["__mro__"].__get__(type(error))}
    attributes, arguments = _slot(error, "__dict__"), _slot(error, "args")
    if "_ArrayMemoryError" in lineage and type(attributes.get("shape")) is tuple:
        # numpy only writes its message when asked.
        shape, dtype = attributes["shape"], attributes["dtype"]
        size = oom_messages.array_bytes(shape, "uint8") or 0
        return Shortage("ram", "numpy", size * dtype.itemsize, shape, dtype.name)
    if lineage & {"AssertionError", "KeyError", "SyntaxError", "NameError"}:
        return None  # these quote the user's own text
    for text in (attributes.get("_message"), *arguments[:4]):  # TensorFlow keeps it in _message
        if type(text) is str and (found := oom_messages.parse(text)):
            return found
    if "MemoryError" in lineage:
        return Shortage("ram", "python")
    return Shortage("vram", "torch") if "OutOfMemoryError" in lineage else None
