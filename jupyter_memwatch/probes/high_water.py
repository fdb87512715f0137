"""Keeps the process's true `ru_maxrss`, which Linux lowers along with the peak counter that we reset."""

from __future__ import annotations

import functools
import mmap
import sys
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any

from jupyter_memwatch import clock
from jupyter_memwatch.unpatched import os

_BLOCK = 16 * 2**20
_SECONDS_TO_RESTORE = 2  # Jupyter waits 2.5 for a kernel to exit


class Record:
    """Adds the old peak to what `resource.getrusage` returns, until the counter itself has it again."""

    def __init__(self) -> None:
        self._highest = 0
        self._swap: tuple[Any, Any] | None = None  # the function, and ours in its place

    def carry(self, high_water: int) -> None:
        """Call before each reset."""
        self._highest = max(self._highest, high_water)
        if self._swap is None:
            import resource  # not on Windows

            self._swap = resource.getrusage, self._wrap(resource.getrusage)
            _replace(*self._swap)

    def restore(self, rss: int, high_water: int) -> None:
        """Raise the counter to the old peak, for readers outside Python such as `/usr/bin/time`."""
        if self._swap and (high_water >= self._highest or _touch(self._highest - rss)):
            self._highest = 0
            _replace(*reversed(self._swap))
            self._swap = None

    def forget(self) -> None:
        self._highest = 0

    def _wrap(self, original: Any) -> Any:
        @functools.wraps(original)  # which also lets it pickle as the original
        def getrusage(who: int, /) -> Any:
            usage = original(who)
            if who < 0 or usage.ru_maxrss >= self._highest >> 10:  # RUSAGE_CHILDREN is negative
                return usage
            return type(usage)((*usage[:2], self._highest >> 10, *usage[3:]))

        return getrusage


def _replace(old: Any, new: Any) -> None:
    """Reach `from resource import getrusage` too, and in the notebook under any name."""
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType):
            names = ModuleType.__getattribute__(module, "__dict__")  # a lazy module must stay unloaded
            for key in list(names) if name == "__main__" else ("getrusage",):
                if names.get(key) is old:
                    names[key] = new


def _touch(size: int) -> bool:
    """Map one small block many times. Each mapping counts as resident, and they share their memory."""
    if sys.platform != "linux":
        return False
    deadline = clock.monotonic() + _SECONDS_TO_RESTORE
    with suppress(OSError, MemoryError, AttributeError), ExitStack() as mapped:
        file = os.memfd_create("memwatch")
        mapped.callback(os.close, file)
        os.ftruncate(file, _BLOCK)
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        for start in range(0, size, _BLOCK):
            if clock.monotonic() > deadline:
                return False
            mapped.enter_context(mmap.mmap(file, min(_BLOCK, size - start), flags, mmap.PROT_READ))
        return True
    return False


RECORD = Record()
os.register_at_fork(after_in_child=RECORD.forget)  # a child's record starts afresh
