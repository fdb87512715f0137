"""Memory that nothing holds any more, but that an allocator has not returned."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
import sys
from typing import Any, NamedTuple

from jupyter_memwatch.probes import allocators

_MALLINFO_FIELDS = (
    "arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "fordblks", "keepcost",
)  # fmt: skip


class Malloc(NamedTuple):
    in_use: int  # apart from large blocks, which are mapped on their own
    mapped: int
    free: int  # unchanged by a trim, which only takes the pages away


class Arrow(NamedTuple):
    in_use: int
    peak: int
    ever: int  # all that it has handed out


class _Mallinfo2(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in _MALLINFO_FIELDS)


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


def arrow_pool() -> Any:
    default_memory_pool = getattr(sys.modules.get("pyarrow"), "default_memory_pool", None)
    return default_memory_pool() if default_memory_pool else None


def read_arrow() -> Arrow | None:
    if (pool := arrow_pool()) is None:
        return None
    peak = pool.max_memory() or 0
    return Arrow(pool.bytes_allocated(), peak, getattr(pool, "total_bytes_allocated", pool.max_memory)() or 0)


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


def tensorflow_idle() -> int:
    """At most what TensorFlow's pool in RAM holds beyond its live tensors."""
    with contextlib.suppress(ValueError):  # without oneDNN there is no pool, and no figure
        return sum(usage.peak - usage.live for usage in allocators.read_tensorflow("CPU"))
    return 0
