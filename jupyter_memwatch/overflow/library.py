"""Loads the C library, or says why this system can't have it."""

from __future__ import annotations

import ctypes
import functools
import sys
from pathlib import Path

from jupyter_memwatch.overflow.family import Family, member_of
from jupyter_memwatch.unpatched import os

PATH = Path(__file__).with_name("libmemwatch.so")
FAMILY_VARIABLE = "MEMWATCH_FAMILY"

_GVISOR = b"#1 SMP Sun Jan 10 15:06:54 PST 2016"  # the version that it gives for its kernel
_MOST_RANGES = 65536


class Unavailable(Exception):
    """The message completes "because ...", and `remedy` says what to do instead."""

    def __init__(
        self, cause: str, remedy: str = "Add swap, or lower the peak with `jupyter memwatch slim`."
    ) -> None:
        super().__init__(cause)
        self.remedy = remedy


def check_system() -> None:
    """Raise Unavailable for what can be told without loading anything."""
    if sys.platform != "linux":
        remedy = "This system pages to disk by itself. Make room on its disk, or use `jupyter memwatch slim`."
        raise Unavailable("it needs Linux", remedy)
    if os.fsencode(os.uname().version) == _GVISOR:
        remedy = "Use another container runtime, or lower the peak with `jupyter memwatch slim`."
        raise Unavailable("this is a gVisor sandbox, which counts a file's pages as RAM", remedy)
    if os.access(PATH, os.R_OK):
        return
    from jupyter_memwatch.overflow import build

    if not build.is_supported():
        raise Unavailable("it needs glibc, on x86-64 or aarch64")
    excuse = PATH.with_name(build.EXCUSE)
    cause = f" ({excuse.read_text(encoding='utf-8')})" if excuse.exists() else ""
    remedy = "Install a C compiler, and then install jupyter-memwatch again with --no-cache-dir."
    raise Unavailable(f"the C library was not built at install{cause}", remedy)


def is_possible() -> bool:
    try:
        check_system()
    except Unavailable:
        return False
    return True


@functools.cache
def _load() -> ctypes.PyDLL:
    """PyDLL keeps the GIL, so that no import is loading a library while the others are patched."""
    try:
        library = ctypes.PyDLL(str(PATH))
    except OSError as error:
        raise Unavailable(f"the C library won't load ({error})", "Install jupyter-memwatch again.") from None
    library.memwatch_obstacle.restype = ctypes.c_char_p
    return library


def start() -> Family:
    """Hook this process's allocations, for good. Nothing more happens until the family has a budget."""
    check_system()
    if os.getpid() == 1:
        remedy = "Start the container with --init."
        raise Unavailable("the kernel is its container's first process, which can't be paused", remedy)
    if (family_id := _load().memwatch_start()) >= 0 and (family := Family.attach(family_id)):
        return family
    if allocator := _load().memwatch_obstacle():
        remedy = "Start the kernel without it in LD_PRELOAD."
        raise Unavailable(f"another allocator has replaced glibc's ({os.fsdecode(allocator)})", remedy)
    raise Unavailable("this system's security policy forbids shared memory, or changing a loaded library")


def watch() -> None:
    """Have the library's thread hold RAM to the family's budget."""
    _load().memwatch_watch()


def settle() -> None:
    """Bring this process's overflow figure up to date. Otherwise it learns of a `del` a moment later."""
    if (member := member_of(os.getpid())) and member.maps_overflow:
        _load().memwatch_settle()


def stored_ranges() -> list[int]:
    """Return the start and end of each range of addresses that is in overflow, in one rising list."""
    if not ((member := member_of(os.getpid())) and member.maps_overflow):
        return []
    settle()
    room = min(_load().memwatch_ranges(None, ctypes.c_size_t(0)) + 1024, _MOST_RANGES)
    edges = (ctypes.c_size_t * (2 * room))()
    return list(edges[: 2 * _load().memwatch_ranges(edges, ctypes.c_size_t(room))])


def pass_on(family_id: int | None) -> None:
    """Have Python processes that start from here join the family, or with None no longer."""
    os.environ.pop(FAMILY_VARIABLE, None)
    # The loader splits LD_PRELOAD at spaces, but not its search path.
    entries = {"LD_PRELOAD": PATH.name, "LD_LIBRARY_PATH": str(PATH.parent)} if " " in str(PATH) else None
    for name, entry in (entries or {"LD_PRELOAD": str(PATH)}).items():
        others = [one for one in os.environ.pop(name, "").split(":") if one not in ("", entry)]
        if listed := others if family_id is None else [*others, entry]:
            os.environ[name] = ":".join(listed)
    if family_id is not None:
        os.environ[FAMILY_VARIABLE] = str(family_id)
