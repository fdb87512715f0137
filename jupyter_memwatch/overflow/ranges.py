"""Which addresses are in overflow, and which of their pages are in memory now."""

from __future__ import annotations

import ctypes
import mmap
from bisect import bisect_right

from jupyter_memwatch.overflow import library

Place = tuple[int, int]  # an address and a size


class Stored:
    """The ranges at one moment."""

    def __init__(self) -> None:
        self._edges = library.stored_ranges()

    def __bool__(self) -> bool:
        return bool(self._edges)

    def parts(self, address: int, size: int) -> list[Place]:
        edges, end, found = self._edges, address + size, []
        for index in range(bisect_right(edges, address) // 2 * 2, len(edges), 2):
            if edges[index] >= end:
                break
            start = max(edges[index], address)
            found.append((start, min(edges[index + 1], end) - start))
        return found

    def size(self, address: int, size: int) -> int:
        return sum(size for _, size in self.parts(address, size))


def in_memory(addresses: list[int]) -> list[bool]:
    """Tell for each address whether its page is in the page cache, without reading it in."""
    mincore, answer = ctypes.PyDLL(None).mincore, ctypes.c_ubyte()
    mincore.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.POINTER(ctypes.c_ubyte))
    pages = (address - address % mmap.PAGESIZE for address in addresses)
    return [mincore(page, 1, answer) == 0 and bool(answer.value & 1) for page in pages]
