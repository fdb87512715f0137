"""The memory of a process's descendants."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Iterable, Mapping
from itertools import filterfalse
from typing import NamedTuple

import psutil

from jupyter_memwatch import clock
from jupyter_memwatch.overflow.family import Family, member_of
from jupyter_memwatch.probes import process
from jupyter_memwatch.probes.malloc import c_function
from jupyter_memwatch.probes.process import Memory, ProcessMemory, counter, read_text, stat_fields
from jupyter_memwatch.unpatched import os

QUICK_BYTES = 2**30  # a walk of this much memory's page tables takes up to 35 ms
_EXIT_SIGNAL, _SIGCONT = 35, "18"  # a field of stat, and its value
_FLAGS, _FORKED_WITHOUT_EXEC = 6, 0x40  # likewise
_REST_PER_WALK = 200  # keeps the walks under 0.5% of a core
# os.waitid gives up the GIL and raises for "no child", which is most of its cost after every cell.
_waitid = c_function("waitid", ctypes.c_int, ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_int)


class ChildMemory(NamedTuple):
    pss: int  # shared pages are split between their users; a sum of RSS would count them many times
    private: int  # what the children add to their parent, and the system cannot take back


class _Walks:
    """PSS needs a walk of the page tables, so between walks it is moved along with the cheap counters."""

    def __init__(self) -> None:
        self.walked: dict[int, tuple[ChildMemory, Memory]] = {}
        self._next_walk = 0.0

    def read(self, now: Mapping[int, Memory], *, may_walk: bool = True) -> dict[int, ChildMemory]:
        started = clock.monotonic()
        if may_walk and (started >= self._next_walk or (_are_small(now) and now.keys() - self.walked.keys())):
            walked = {pid: (_walk(pid, memory), memory) for pid, memory in now.items()}
            self._next_walk = started + (clock.monotonic() - started) * _REST_PER_WALK
        else:  # a fresh fork's pages are all its parent's
            walked = {pid: self.walked.get(pid, (ChildMemory(0, 0), now[pid])) for pid in now}
        self.walked = walked
        return {pid: _moved(*walked[pid], memory) for pid, memory in now.items()}


class Shares:
    """What any processes each add to the machine's memory. Only a fork shares pages, and so needs a walk."""

    def __init__(self) -> None:
        self._walks = _Walks()
        self.walked_for = 0.0  # seconds, in the last reading

    def read(self, pids: Iterable[int], *, quick: bool) -> dict[int, int]:
        now = {pid: memory for pid in pids if (memory := memory_of(pid))}
        forks = {pid: memory for pid, memory in now.items() if _is_fork(pid)}
        started = clock.thread_time()
        walked = self._walks.read(forks, may_walk=not quick or _are_small(forks))
        self.walked_for = clock.thread_time() - started
        return {pid: walked[pid].private if pid in forks else memory.firm for pid, memory in now.items()}


class Children:
    def __init__(self, parent: int) -> None:
        self._parent = parent
        self._walks = _Walks()

    def read(self, *, without: int | None = None, quick: bool = False) -> ChildMemory | None:
        """The sum over all but `without` and its own children. With `quick`, None rather than a long walk."""
        if quick and sys.platform != "linux":  # listing children there means reading every process
            return None
        now = {pid: memory for pid in descendants(self._parent, without) if (memory := memory_of(pid))}
        if quick and not _are_small(now):
            return None
        return _total(self._walks.read(now).values())

    def recount(self) -> ChildMemory:
        """Only the children already known, and with no walk. Safe beside a `read` on another thread."""
        walked = self._walks.walked
        return _total(_moved(*walked[pid], memory) for pid in walked if (memory := memory_of(pid)))


def descendants(parent: int, without: int | None = None) -> set[int]:
    """psutil would read every process on the machine; Linux lists each thread's children."""
    if parent == os.getpid() and not may_have_children():
        return set()
    if not os.access(f"{process.PROC}/{parent}/task/{parent}/children", os.R_OK):
        return _psutil_descendants(parent) - ({without, *_psutil_descendants(without)} if without else set())
    found: set[int] = set()
    pending = [parent]
    while pending:
        pid = pending.pop()
        for thread in thread_ids(pid):
            with contextlib.suppress(OSError):
                children = set(map(int, read_text(f"{process.PROC}/{pid}/task/{thread}/children").split()))
                pending += filterfalse(_is_our_helper, children - found - {without})
                found.update(pending)
    return found


def _is_our_helper(pid: int) -> bool:
    """The process that pauses a kernel for overflow shares all of its memory. Its exit signal tells it."""
    try:
        return bool(Family.current) and stat_fields(f"{process.PROC}/{pid}/stat")[_EXIT_SIGNAL] == _SIGCONT
    except (OSError, IndexError):
        return True  # it has gone


def may_have_children() -> bool:
    """Of this process. One system call, which reaps nothing."""
    return sys.platform != "linux" or not _waitid(os.P_ALL, 0, None, os.WEXITED | os.WNOHANG | os.WNOWAIT)


def thread_ids(pid: int) -> list[int]:
    try:
        return list(map(int, os.listdir(f"{process.PROC}/{pid}/task")))
    except OSError:
        return []


def _are_small(processes: Mapping[int, Memory]) -> bool:
    return sum(memory.rss for memory in processes.values()) <= QUICK_BYTES


def _moved(share: ChildMemory, then: Memory, now: Memory) -> ChildMemory:
    return ChildMemory(max(0, share.pss + now.rss - then.rss), max(0, share.private + now.firm - then.firm))


def _total(shares: Iterable[ChildMemory]) -> ChildMemory:
    return ChildMemory(*map(sum, zip((0, 0), *shares, strict=True)))


def _is_fork(pid: int) -> bool:
    try:
        return bool(int(stat_fields(f"{process.PROC}/{pid}/stat")[_FLAGS]) & _FORKED_WITHOUT_EXEC)
    except (OSError, IndexError):  # other systems spawn their workers
        return False


def _psutil_descendants(parent: int) -> set[int]:
    try:
        return {child.pid for child in psutil.Process(parent).children(recursive=True)}
    except (psutil.Error, OSError):
        return set()


def memory_of(pid: int) -> Memory | None:
    try:
        with contextlib.closing(ProcessMemory(pid)) as child:
            return child.read()
    except (psutil.Error, OSError):
        return None


def _walk(pid: int, memory: Memory) -> ChildMemory:
    with contextlib.suppress(OSError):
        rollup = read_text(f"{process.PROC}/{pid}/smaps_rollup")
        private = (counter(rollup, "Private_Dirty") or 0) << 10
        pss = (counter(rollup, "Pss") or 0) << 10
        if (member := member_of(pid)) and member.maps_overflow:  # or its resident pages would count as RAM
            pss -= max(0, ((counter(rollup, "Pss_File") or 0) << 10) - member.other_files)
            private = min(private, member.ram)
        return ChildMemory(pss, min(private, memory.firm))
    try:
        info = psutil.Process(pid).memory_full_info()
    except (psutil.Error, OSError):  # macOS tells only root
        return ChildMemory(memory.rss, memory.firm)
    return ChildMemory(getattr(info, "pss", info.uss), info.uss)
