"""What malloc and Python's arenas hold that nothing uses."""

from __future__ import annotations

import ctypes
import functools
import re
import sys
from typing import Any, NamedTuple

# Such a Python has no arenas, and its allocator keeps the pages of small objects without saying how many.
IS_FREE_THREADED = "free-threading" in sys.version
ARENAS_NOTE = (
    "Python's arenas hold about {size} that is free, "
    "but can't be returned while small objects survive among it."
)

_MALLINFO_FIELDS = (
    "arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "fordblks", "keepcost",
)  # fmt: skip


class Malloc(NamedTuple):
    in_use: int  # apart from large blocks, which are mapped on their own
    mapped: int
    free: int  # unchanged by a trim, which only takes the pages away


class _Mallinfo2(ctypes.Structure):
    """Signed, since freeing a block that only overflow could grant takes `hblkhd` below zero."""

    _fields_ = tuple((name, ctypes.c_ssize_t) for name in _MALLINFO_FIELDS)


@functools.cache
def c_function(name: str, result: Any, *arguments: Any) -> Any:
    """From the C library or the interpreter, with a signature of our own; None where it is missing."""
    try:
        return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))
    except AttributeError:
        return None


def read_malloc() -> Malloc | None:
    """None without glibc 2.33."""
    mallinfo2 = c_function("mallinfo2", _Mallinfo2)
    if mallinfo2 is None:
        return None
    info = mallinfo2()
    return Malloc(info.uordblks, info.hblkhd, info.fordblks)


def read_arenas() -> tuple[int, int] | None:
    """The bytes in Python's small-object arenas, and those of them in use."""
    pointer = ctypes.c_void_p
    # sys._debugmallocstats() prints the same report, but only to the process's stderr.
    report = c_function("_PyObject_DebugMallocStats", ctypes.c_int, pointer)
    open_memory = c_function("fmemopen", pointer, pointer, ctypes.c_size_t, ctypes.c_char_p)
    if report is None or open_memory is None:
        return None
    text = ctypes.create_string_buffer(2**14)
    if not (stream := open_memory(text, len(text) - 1, b"w")):
        return None
    report(stream)
    c_function("fclose", ctypes.c_int, pointer)(stream)
    found = re.search(rb"bytes/arena += +([\d,]+)\s+# bytes in allocated blocks += +([\d,]+)", text.value)
    return (int(found[1].replace(b",", b"")), int(found[2].replace(b",", b""))) if found else None


def trim() -> None:
    """Hands malloc's free pages back to the system, where the C library can."""
    if malloc_trim := c_function("malloc_trim", ctypes.c_int, ctypes.c_size_t):
        malloc_trim(0)
