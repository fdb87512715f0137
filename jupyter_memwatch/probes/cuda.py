"""Whether a process has begun to use an NVIDIA GPU. Asking the driver instead would wake a laptop's card."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Iterable

from jupyter_memwatch.probes import process
from jupyter_memwatch.unpatched import os

_DEVICES = ("/nvidia-uvm", "/dxg")  # CUDA keeps one of these open; the second is WSL's

_was_seen = False


def is_started() -> bool:
    """Tell whether this process has started CUDA's driver."""
    global _was_seen
    _was_seen = has_device_open(os.getpid()) or is_loaded_on_windows()
    return _was_seen


def was_seen_started() -> bool:
    """Repeat the last answer of `is_started`, at no cost."""
    return _was_seen


def has_device_open(pid: int) -> bool:
    """On Linux. It costs a system call for each of the process's open files."""
    folder = f"{process.PROC}/{pid}/fd"
    with contextlib.suppress(OSError):  # it has ended, or is another user's, or there is no /proc
        for descriptor in os.listdir(folder):
            with contextlib.suppress(OSError):  # closed meanwhile
                if os.readlink(f"{folder}/{descriptor}").endswith(_DEVICES):
                    return True
    return False


def may_be_used_by(pids: Iterable[int]) -> bool:
    return sys.platform == "win32" or any(map(has_device_open, pids))


def is_loaded_on_windows() -> bool:
    """In this process."""
    if sys.platform != "win32":
        return False
    find = ctypes.WinDLL("kernel32").GetModuleHandleW
    find.restype = ctypes.c_void_p
    return bool(find("nvcuda.dll"))
