"""How much of an address range is really in RAM.

`nbytes` counts zeros that were never written and files that are only mapped, and Linux's `mincore` counts
both once they have been read. Its page map tells them apart, and Windows and macOS each have a call for it.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cached_property

from jupyter_memwatch.overflow.ranges import Stored
from jupyter_memwatch.probes import macos, process, windows
from jupyter_memwatch.probes.process import counter, read_text
from jupyter_memwatch.unpatched import os, private_copy

if sys.platform == "linux":
    fcntl = private_copy("fcntl")

PAGE = mmap.PAGESIZE

_PAGEMAP_SCAN = 0xC0606610  # Linux 6.7 and later
_FILE, _PRESENT, _ZERO_PAGE = 4, 8, 32
_SCAN_ARGUMENTS = struct.Struct("12Q")
_MAX_RANGES = 256
_WINDOW = 64 * PAGE
_PAGES_A_CALL = 2**16
# Windows and macOS answer for each page, so one large array would use up a walk's time. Sample sooner there.
_PAGE_BY_PAGE, _LEAST_SAMPLED = 64, 2**22

# The top byte of a page map entry: bit 7 is present, bit 5 file or shared, bit 0 mapped only once.
_IS_ANONYMOUS = bytes(byte & 0xA0 == 0x80 for byte in range(256))
_IS_SHARED = bytes(byte & 0x80 != 0 and byte & 0x21 != 0x01 for byte in range(256))


class PageMap:
    """Open for one scan: a descriptor kept for longer would describe the parent after a fork."""

    def __init__(self) -> None:
        self._ranges = (ctypes.c_uint64 * (3 * _MAX_RANGES))()
        self._can_scan = True
        self.stored = Stored()
        self._file: int | None = None
        self._private_pages: Callable[[int, int], int] | None = None
        if sys.platform == "win32":
            self._private_pages = windows.private_pages
        elif macos.is_present():
            self._private_pages = macos.private_pages
        else:
            with suppress(OSError):
                self._file = os.open(f"{process.PROC}/self/pagemap", os.O_RDONLY)

    @cached_property
    def can_tell(self) -> bool:
        """False in sandboxes such as gVisor, where every range counts at its full size."""
        try:
            return self._count(id(self), 1) > 0
        except OSError:
            return False

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def resident(self, address: int, size: int, exact_up_to: int) -> tuple[int, bool]:
        """Return the bytes of private RAM and of overflow in a range, and whether that is an estimate."""
        in_ram, is_estimate = self._in_ram(address, size, exact_up_to)
        return min(size, in_ram + self.stored.size(address, size)) if self.stored else in_ram, is_estimate

    def _in_ram(self, address: int, size: int, exact_up_to: int) -> tuple[int, bool]:
        if self._private_pages:
            exact_up_to = max(exact_up_to // _PAGE_BY_PAGE, _LEAST_SAMPLED)
        try:
            if size <= exact_up_to:
                return min(size, self._count(address, size)), not self._can_scan
            # Reading the map costs 8 ms a GiB. Most arrays are all there, which a few windows show.
            share = self._share(address, size, windows=8)
            if share == 1:
                return size, not self._can_scan
            share = self._share(address, size, windows=101)
        except OSError:
            return size, True
        return int(size * share), share > 0

    def is_unshared(self, address: int, size: int) -> bool:
        """Tell whether no page in the range also belongs to a file or to a forked child."""
        try:
            return not self._count_entries(*whole_pages(address, size), _IS_SHARED)
        except OSError:
            return False

    def _share(self, address: int, size: int, windows: int) -> float:
        first, end = whole_pages(address, size)
        step = (end - first - _WINDOW) // (windows - 1) // PAGE * PAGE
        found = sum(self._count(first + index * step, _WINDOW) for index in range(windows))
        return found / (windows * _WINDOW)

    def _count(self, address: int, size: int) -> int:
        start, end = address // PAGE * PAGE, -(-(address + size) // PAGE) * PAGE
        if self._private_pages:
            return sum(self._private_pages(*run) for run in _runs(start, end)) * PAGE
        if self._can_scan:
            try:
                return self._scan(start, end)
            except OSError:
                self._can_scan = False
        return self._count_entries(start, end, _IS_ANONYMOUS) * PAGE

    def _scan(self, start: int, end: int) -> int:
        if sys.platform != "linux" or self._file is None:
            raise OSError("no page map")
        total = 0
        while start < end:
            ranges, unwanted = ctypes.addressof(self._ranges), _FILE | _ZERO_PAGE
            span = (_SCAN_ARGUMENTS.size, 0, start, end, 0, ranges, _MAX_RANGES, 0)
            arguments = bytearray(_SCAN_ARGUMENTS.pack(*span, unwanted, unwanted | _PRESENT, 0, _PRESENT))
            count = fcntl.ioctl(self._file, _PAGEMAP_SCAN, arguments)
            total += sum(self._ranges[1 : 3 * count : 3]) - sum(self._ranges[0 : 3 * count : 3])
            start = _SCAN_ARGUMENTS.unpack(arguments)[4] if count == _MAX_RANGES else end
        return total

    def _count_entries(self, start: int, end: int, wanted: bytes) -> int:
        if self._file is None:
            raise OSError("no page map")
        total = 0
        for address, count in _runs(start, end):
            entries = os.pread(self._file, 8 * count, 8 * (address // PAGE))
            total += entries[7 if sys.byteorder == "little" else 0 :: 8].translate(wanted).count(1)
        return total


def knows_residency() -> bool:
    with closing(PageMap()) as pages:
        return pages.can_tell


def has_no_blank_page(address: int, size: int) -> bool:
    """Sample the pages. Stop at the first blank one, since reading it may bring it into RAM."""
    starts = (address + (size - PAGE) * index // 31 for index in range(32))
    return all(ctypes.string_at(start, PAGE) != bytes(PAGE) for start in starts)


def has_locked_pages() -> bool:
    """Tell whether the process has locked pages, which can't be handed back."""
    try:
        return bool(counter(read_text(f"{process.PROC}/self/status"), "VmLck"))
    except OSError:
        return True


def whole_pages(address: int, size: int) -> tuple[int, int]:
    """Return the start and end of the pages that lie wholly inside a range."""
    return -(-address // PAGE) * PAGE, (address + size) // PAGE * PAGE


def _runs(start: int, end: int) -> list[tuple[int, int]]:
    """Split a range of pages into parts, each as its address and its number of pages."""
    step = _PAGES_A_CALL * PAGE
    return [(address, min(step, end - address) // PAGE) for address in range(start, end, step)]
