"""The resident memory of one process, and its high-water mark."""

from __future__ import annotations

import contextlib
import ctypes
import re
import sys
from typing import NamedTuple

import psutil

from jupyter_memwatch import clock
from jupyter_memwatch.overflow import library
from jupyter_memwatch.overflow.family import Member, member_of
from jupyter_memwatch.probes import macos
from jupyter_memwatch.probes.high_water import RECORD
from jupyter_memwatch.probes.malloc import c_function
from jupyter_memwatch.unpatched import os

PROC = "/proc" if sys.platform == "linux" else os.devnull  # elsewhere, "/proc" would be some other folder

_COUNTERS = re.compile(rb"\nVmHWM:\s+(\d+) kB\nVmRSS:\s+(\d+) kB\n(?:RssAnon:.*\nRssFile:\s+(\d+))?")
_RETIMED_AFTER = 0.25  # seconds
_STATUS_BYTES = 16384  # the counters follow the list of groups, which can be long
# Unlike os.pread, this keeps the GIL. Otherwise the main thread would run on for some milliseconds, and the
# tracker's reading would belong to another line than the stack that it takes next.
_pread = c_function("pread", ctypes.c_ssize_t, ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_long)


class Memory(NamedTuple):
    rss: int
    file: int | None  # the part of rss that the system can take back
    high_water: int | None
    overflow: int = 0  # in its overflow files. Their resident pages are in none of the three above.
    overflow_peak: int = 0  # these two are sampled, since the last `reset_overflow_peaks`
    need_peak: int = 0

    @property
    def need(self) -> int:
        """What it would hold with no overflow."""
        return self.rss + self.overflow

    @property
    def need_high_water(self) -> int:
        return self.need_peak or self.high_water or 0

    @property
    def firm(self) -> int:
        """What the system cannot take back."""
        return self.rss - (self.file or 0)


class ProcessMemory:
    """Reads Linux's counters through descriptors kept open, or asks the system where they are missing."""

    def __init__(self, pid: int | None = None, *, reset_peak: bool = False) -> None:
        self._pid = pid or os.getpid()
        self._process: psutil.Process | None = None
        self._clear_refs: int | None = None
        self._text = ctypes.create_string_buffer(_STATUS_BYTES)
        self._status = _open(f"{PROC}/{self._pid}/status", os.O_RDONLY)
        if (first := self._read_counters()) is None:  # gVisor has the file without them
            self.close()
        elif reset_peak:
            self._clear_refs = _open(f"{PROC}/{self._pid}/clear_refs", os.O_WRONLY)
            self.reset_peak(first)

    @property
    def resets_peak(self) -> bool:
        return self._clear_refs is not None

    def read(self) -> Memory:
        """Raises psutil.Error once the process is gone."""
        return self._read_counters() or self._ask_the_system()

    def reset_peak(self, latest: Memory) -> bool:
        """Lower the high-water mark to the present size, if that is asked for and allowed. Say if it was."""
        if self._clear_refs is not None:
            RECORD.carry(latest.high_water or 0)
            try:
                os.write(self._clear_refs, b"5")
            except OSError:
                _close(self._clear_refs)
                self._clear_refs = None
        return self.resets_peak

    def reset_overflow_peaks(self, latest: Memory) -> Memory:
        """Lower the library's own marks, and return the reading as it now would be."""
        if (member := member_of(self._pid)) is None:
            return latest
        member.ram_peak, member.overflow_peak, member.need_peak = 0, member.overflow, 0
        return latest._replace(overflow_peak=latest.overflow, need_peak=latest.need * bool(latest.overflow))

    def close(self) -> None:
        if self.resets_peak and self._pid == os.getpid() and (last := self._read_counters()):
            RECORD.restore(last.rss, last.high_water or 0)
        descriptors = self._status, self._clear_refs
        self._status = self._clear_refs = None
        for descriptor in descriptors:
            _close(descriptor)

    def _read_counters(self) -> Memory | None:
        length = -1 if self._status is None else _pread(self._status, self._text, _STATUS_BYTES, 0)
        if length < 0 or (found := _COUNTERS.search(self._text, 0, length)) is None:
            return None
        high_water, rss, file = found.groups()
        memory = Memory(int(rss) << 10, int(file) << 10 if file else None, int(high_water) << 10)
        member = member_of(self._pid)
        return _apart(memory, member) if member and (member.maps_overflow or member.overflow_peak) else memory

    def _ask_the_system(self) -> Memory:
        if footprint := macos.footprint(self._pid):
            return Memory(footprint[0], 0, footprint[1])  # it has no pages of files in it
        self._process = self._process or psutil.Process(self._pid)
        info = self._process.memory_info()
        if sys.platform == "win32":
            return Memory(info.rss, None, info.peak_wset)
        return Memory(info.rss, None, _own_record() if self._pid == os.getpid() else None)


def _apart(memory: Memory, member: Member) -> Memory:
    """Take out overflow's resident pages, which Linux counts as a file's, in its high-water mark too."""
    file = min(memory.file or 0, member.other_files) if member.maps_overflow else memory.file or 0
    rss, overflow = memory.firm + file, member.overflow
    peaks = max(member.overflow_peak, overflow), max(member.need_peak + file, rss + overflow)
    return Memory(rss, file, max(rss, member.ram_peak + file), overflow, *peaks)


def own_memory() -> Memory:
    with contextlib.closing(ProcessMemory()) as process:
        return process.read()


def own_need() -> int:
    """This process's resident set, with its overflow."""
    library.settle()
    return own_memory().need


class Slowness:
    """How many times longer the main thread takes for want of a core, up to twice. Our pauses grow by it."""

    def __init__(self) -> None:
        self._timed_at, self._waited, self._factor = clock.monotonic(), _waited_for_a_core(), 1.0

    def read(self) -> float:
        if (passed := clock.monotonic() - self._timed_at) >= _RETIMED_AFTER:
            before, self._waited, self._timed_at = self._waited, _waited_for_a_core(), clock.monotonic()
            self._factor = 1 / (1 - min(max((self._waited - before) / passed, 0), 0.5))
        return self._factor


def _waited_for_a_core() -> float:
    try:
        return int(read_text(f"{PROC}/self/schedstat").split()[1]) / 1e9
    except (OSError, IndexError, MemoryError):
        return 0


def read_text(path: str) -> str:
    """A small system file. This costs a third of open(), and the sampler does little else."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.fsdecode(b"".join(iter(lambda: os.read(descriptor, 16384), b"")))
    finally:
        os.close(descriptor)


def stat_fields(path: str) -> list[str]:
    """The fields of a stat file that follow the name, which can have spaces in it."""
    return read_text(path).rpartition(")")[2].split()


def counter(text: str, name: str) -> int | None:
    """The number on the line of `text` that starts with `name`."""
    found = re.search(rf"^{name}:?[ \t]+(\d+)", text, re.MULTILINE)
    return int(found[1]) if found else None


def _own_record() -> int:
    import resource  # not on Windows

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _open(path: str, flags: int) -> int | None:
    try:
        return os.open(path, flags)
    except OSError:
        return None


def _close(descriptor: int | None) -> None:
    if descriptor is not None:
        with contextlib.suppress(OSError):
            os.close(descriptor)
