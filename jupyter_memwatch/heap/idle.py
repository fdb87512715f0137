"""How much of the resident memory malloc and Python's arenas hold that nothing uses."""

from __future__ import annotations

import re
from contextlib import closing
from typing import NamedTuple

from jupyter_memwatch.heap.pages import PageMap
from jupyter_memwatch.probes import process
from jupyter_memwatch.probes.malloc import Malloc, read_arenas, read_malloc
from jupyter_memwatch.probes.process import own_memory, read_text

_WORTH_CHECKING = 2**23
# The main heap has a name. Those of other threads are anonymous, and start at a multiple of 64 MiB.
_HEAP = re.compile(
    r"^([0-9a-f]+[048c]000000)-([0-9a-f]+) rw-p 0+ 00:00 0 *$|^([0-9a-f]+)-([0-9a-f]+) rw-p .*\[heap\]$",
    re.MULTILINE,
)


class Usage(NamedTuple):
    firm: int  # resident and not backed by a file, or else in overflow
    idle: int  # the part of that which has been freed
    small_objects: int  # the part that Python's arenas have in use


def read_usage() -> Usage:
    """Read the figures, in milliseconds for a large process. An allocator that won't say has none idle."""
    malloc, (in_arenas, small_objects) = read_malloc(), read_arenas() or (0, 0)
    idle = in_arenas - small_objects + (resident_free(malloc) if malloc else 0)
    memory = own_memory()
    return Usage(memory.firm + memory.overflow, idle, small_objects)


def resident_free(malloc: Malloc) -> int:
    """Ask the page map, since malloc goes on counting free blocks whose pages it has given back."""
    if malloc.free < _WORTH_CHECKING:
        return malloc.free
    try:
        maps = read_text(f"{process.PROC}/self/maps")
    except OSError:
        return 0
    size = resident = 0
    with closing(PageMap()) as pages:
        if not pages.can_tell:
            return 0
        for found in _HEAP.findall(maps):
            start, end = (int(address, 16) for address in found if address)
            size += end - start
            resident += pages.resident(start, end - start, exact_up_to=2**30)[0]
    # The first is too low if a heap has shrunk, and the second if one was missed.
    return min(malloc.free, max(0, malloc.free - (size - resident), resident - malloc.in_use))
