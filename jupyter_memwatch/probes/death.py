"""Whether a process has ended, and how, as seen by a process that is not its parent."""

from __future__ import annotations

import contextlib
import os
import select
import struct
import sys
from typing import Any

import psutil

from jupyter_memwatch.probes import process

with contextlib.suppress(ImportError):
    import _winapi

_SYNCHRONIZE_AND_QUERY = 0x00101000  # rights on Windows
_NOTE_EXITSTATUS = 0x04000000  # macOS
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8
_PIDFD_INFO = struct.Struct("Q52xi")  # the mask of valid fields, and the wait status


class DeathWatch:
    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._pidfd: int | None = None
        with contextlib.suppress(AttributeError, OSError):  # Linux 5.3 and later
            self._pidfd = os.pidfd_open(pid)
        self._queue = _exit_queue(pid)
        if sys.platform == "win32":
            self._handle = _winapi.OpenProcess(_SYNCHRONIZE_AND_QUERY, False, pid)

    def has_ended(self) -> bool:
        if sys.platform == "win32":
            return _winapi.WaitForSingleObject(self._handle, 0) == _winapi.WAIT_OBJECT_0
        if self._pidfd is not None:
            return bool(select.select([self._pidfd], [], [], 0)[0])
        try:
            return not self._process.is_running() or is_zombie(self._process)
        except psutil.Error:
            return True

    def exit_code(self) -> int | None:
        """Negative for a signal, and None where the system doesn't tell."""
        if sys.platform == "win32":
            return _winapi.GetExitCodeProcess(self._handle) if self.has_ended() else None
        events = self._queue.control(None, 1, 0) if self._queue else ()
        status = events[0].data if events else self._status_of_zombie()
        if status is None:
            status = self._status_from_pidfd()
        return None if status is None else os.waitstatus_to_exitcode(status)

    def _status_of_zombie(self) -> int | None:
        """Linux shows this until the parent has collected the process."""
        try:
            fields = process.read_text(f"{process.PROC}/{self._process.pid}/stat").rpartition(")")[2].split()
            return int(fields[49]) if fields[0] == "Z" else None
        except (OSError, IndexError, ValueError):
            return None

    def _status_from_pidfd(self) -> int | None:
        """Linux 6.15 and later keep it afterwards too."""
        if self._pidfd is None:
            return None
        import fcntl

        try:
            answer = fcntl.ioctl(self._pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
        except OSError:
            return None
        valid, status = _PIDFD_INFO.unpack(answer)
        return int(status) if valid & _PIDFD_INFO_EXIT else None


def parent_of(pid: int) -> DeathWatch | None:
    try:
        return DeathWatch(psutil.Process(pid).ppid())
    except (psutil.Error, OSError):
        return None


def is_zombie(found: psutil.Process) -> bool:
    """Windows has none, and would read the whole process table to say so."""
    return sys.platform != "win32" and found.status() == psutil.STATUS_ZOMBIE


def _exit_queue(pid: int) -> Any:
    """On macOS, a kqueue that gets the wait status."""
    if sys.platform == "darwin":
        with contextlib.suppress(OSError):
            queue, notes = select.kqueue(), select.KQ_NOTE_EXIT | _NOTE_EXITSTATUS
            queue.control([select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, notes)], 0)
            return queue
    return None
