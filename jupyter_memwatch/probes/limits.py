"""The limit that a process will meet first."""

from __future__ import annotations

import contextlib
import mmap
import sys
from typing import NamedTuple

import psutil

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.model import Ram
from jupyter_memwatch.overflow.family import total_overflow
from jupyter_memwatch.probes import cgroup, process, windows
from jupyter_memwatch.probes.children import ChildMemory
from jupyter_memwatch.probes.process import counter, own_memory, read_text
from jupyter_memwatch.probes.server import Server
from jupyter_memwatch.text import parse_size
from jupyter_memwatch.unpatched import os

ROOM_TO_WALK, ROOM_FOR_NUMPY = 4 * 2**20, 32 * 2**20  # numpy can crash where it fails to allocate


class Limit(NamedTuple):
    source: str
    size: int
    headroom: int
    others: int = 0  # what the rest of the server holds of MEM_LIMIT

    @property
    def shared(self) -> bool:
        """Whether other processes count against it too."""
        return self.source in ("host", "cgroup") or self.others > 0


class Limits:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._groups = cgroup.groups_of(pid)
        self.server = Server(pid)  # the sampler refreshes its own, on a thread that may take long

    def read(self, used: int, mem_limit: str | None) -> list[Limit]:
        """Every limit, least headroom first. `used` is the kernel's part of `mem_limit`, MEM_LIMIT's text."""
        host = _host()
        limits = [host, *_rlimits(self._pid)]
        if commit := windows.commit():
            limits.append(Limit("commit", *commit))
        for group in self._groups:
            size = group.limit()
            if size is not None and size < host.size:
                limits.append(Limit("cgroup", size, max(0, size - (group.used() or used))))
        if mem_limit:
            with contextlib.suppress(Refusal):  # JupyterHub writes 0 or nothing for no limit
                size = parse_size(mem_limit)
                if self._pid == os.getpid():
                    self.server.refresh(mem_limit, quick=True)
                others = self.server.size
                limits.append(Limit("MEM_LIMIT", size, max(0, size - used - others), others))
        return sorted(limits, key=lambda limit: limit.headroom)

    def kills(self) -> int | None:
        """The out-of-memory kills counted by the nearest group that counts them, or else by the machine."""
        for group in self._groups:
            if (kills := group.kills()) is not None:
                return kills
        try:
            return counter(read_text(f"{process.PROC}/vmstat"), "oom_kill")
        except OSError:
            return None


def read_ram(
    limits: Limits | None = None, children: ChildMemory | None = None, *, only_shared: bool = False
) -> Ram:
    """This process against its tightest limit. `only_shared` leaves out those that are for it alone."""
    memory = own_memory()
    used = memory.firm + (children.private if children else 0)
    every = (limits or Limits(os.getpid())).read(used, os.environ.get("MEM_LIMIT"))
    limit = next(one for one in every if not (only_shared and one.source.startswith("RLIMIT")))
    pss = children.pss if children else None
    return Ram(memory.rss, pss, limit.size, limit.source, limit.headroom, overflow=total_overflow())


def last_reserve(limit: int) -> int:
    """With no more headroom than this, a process is at its limit."""
    return min(limit // 20, 10**9)


def _host() -> Limit:
    with contextlib.suppress(OSError):  # psutil parses the whole file, at several times the cost
        meminfo = read_text(f"{process.PROC}/meminfo")
        total, available = counter(meminfo, "MemTotal"), counter(meminfo, "MemAvailable")
        if total and available is not None:
            return Limit("host", total << 10, available << 10)
    host = psutil.virtual_memory()
    return Limit("host", host.total, host.available)


def address_space() -> float:
    """Return what is left under an rlimit, or infinity. Past that limit, even a small allocation fails."""
    try:
        return min((limit.headroom for limit in _rlimits(os.getpid())), default=float("inf"))
    except MemoryError:  # not even room to ask
        return 0


def _rlimits(pid: int) -> list[Limit]:
    """These cap address space, not RAM. Only Linux enforces them."""
    if sys.platform != "linux":
        return []
    import resource

    limits = []
    with contextlib.suppress(OSError):
        for source, figure in (("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")):
            size = resource.prlimit(pid, getattr(resource, source))[0]
            if size != resource.RLIM_INFINITY:
                used = (counter(read_text(f"{process.PROC}/{pid}/status"), figure) or 0) << 10
                limits.append(Limit(source, size, max(0, size - used)))
    return limits


def reserve() -> object:
    """Set aside address space, which takes no RAM, under a limit on it. Dropping the result frees it."""
    if sys.platform == "win32" or not ROOM_FOR_NUMPY < address_space() < sys.maxsize:
        return None
    return mmap.mmap(-1, 2 * ROOM_TO_WALK, mmap.MAP_PRIVATE)
