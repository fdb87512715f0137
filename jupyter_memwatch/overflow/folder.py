"""Chooses and checks the folder for overflow's files."""

from __future__ import annotations

import ctypes
import os
import shutil
import tempfile

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.overflow.family import MAX_FOLDER_BYTES
from jupyter_memwatch.overflow.library import Unavailable
from jupyter_memwatch.text import format_size, parse_size

_KEEP_FREE, _USUALLY_FREE = "MEMWATCH_KEEP_FREE", "15%"  # with less, Kubernetes can evict pods
_MOST_RESERVED = 0.1  # ext4 keeps 5% for root, and a little for itself

_ELSEWHERE = "Name a folder on a local disk, with --dir for the magic or --overflow-dir for run."
_IN_RAM, _REMOTE = "which is RAM itself", "where a lost connection would kill the kernel"
_UNFIT = {  # by the number that statfs gives
    0x01021994: ("tmpfs", _IN_RAM),
    0x858458F6: ("ramfs", _IN_RAM),
    0x6969: ("NFS", _REMOTE),
    0xFF534D42: ("CIFS", _REMOTE),
    0xFE534D42: ("SMB", _REMOTE),
    0x00C36400: ("Ceph", _REMOTE),
    0x0BD00BD0: ("Lustre", _REMOTE),
    0x47504653: ("GPFS", _REMOTE),
    0x01021997: ("9p", _REMOTE),
    0x65735546: ("FUSE", _REMOTE),
}


def choose_folder(wanted: str | None) -> str:
    """Return that folder if it is fit, or else the first usual one that is. Raises Unavailable."""
    if wanted is not None:
        candidates = [wanted]
    else:  # the user's own volume comes before the node's, whose filling evicts a pod
        usual = (os.environ.get("TMPDIR"), "~", "/var/tmp", "/tmp", ".")
        candidates = list(filter(None, usual))
    problems = {}
    for candidate in candidates:
        try:
            folder = os.path.realpath(os.path.expanduser(candidate))
            problem = _problem(folder)
        except (OSError, ValueError) as error:
            folder, problem = candidate, f"can't be used ({getattr(error, 'strerror', None) or error})"
        if problem is None:
            return folder
        problems[folder] = f"{folder[:200]} {problem}"
    raise Unavailable("; ".join(problems.values()), _ELSEWHERE)


def kept_free_in(folder: str) -> int:
    """Return the bytes of that folder's disk that overflow leaves alone. Raises Unavailable."""
    disk = shutil.disk_usage(folder)
    # Some hosts set a quota by reserving most of a disk for root. That part is not the user's disk.
    size = min(disk.total, int((disk.used + disk.free) / (1 - _MOST_RESERVED)))
    try:
        return min(disk.total, parse_size(os.environ.get(_KEEP_FREE) or _USUALLY_FREE, size))
    except Refusal as error:
        raise Unavailable(f"{_KEEP_FREE} can't be read", str(error)) from None


def room_in(folder: str) -> int:
    return max(0, shutil.disk_usage(folder).free - kept_free_in(folder))


def file_system_of(folder: str) -> int:
    status = (ctypes.c_uint64 * 32)()  # a struct statfs, which starts with the number
    ctypes.CDLL(None).statfs(os.fsencode(folder), status)
    return int(status[0]) & 0xFFFFFFFF


def _problem(folder: str) -> str | None:
    if len(os.fsencode(folder)) > MAX_FOLDER_BYTES:
        return f"has a path of more than {MAX_FOLDER_BYTES} bytes"
    if not os.path.isdir(folder):
        return "is not a folder"
    if unfit := _UNFIT.get(file_system_of(folder)):
        return f"is on {unfit[0]}, {unfit[1]}"
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        return "is mounted noexec, which would break a just-in-time compiler"
    free = shutil.disk_usage(folder).free
    if not free:
        return "is on a full disk"
    if free <= (kept := kept_free_in(folder)):
        return f"has {format_size(free)} free, and overflow leaves {format_size(kept)} (see {_KEEP_FREE})"
    with tempfile.TemporaryFile(dir=folder) as file:
        for mode in (0, 3):  # reserve a page, and punch it out again
            if ctypes.CDLL(None).fallocate(file.fileno(), mode, ctypes.c_long(0), ctypes.c_long(4096)):
                return "is on a file system that can't reserve room"
    return None
