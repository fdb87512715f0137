"""The system calls that name a file, and what their arguments mean."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from jupyter_memwatch.runner.confine.seccomp import IS_ARM, Unless

NO_FOLLOW, FOLLOW, EMPTY_PATH = 0x100, 0x400, 0x1000


class Use(Enum):
    READ = auto()
    OPEN = auto()  # its flags say for what
    ENTER = auto()  # as a working directory or a program, which nobody can do for the caller
    CREATE = auto()
    CHANGE = auto()
    REMOVE = auto()
    REPLACE = auto()
    LINK = auto()


@dataclass(frozen=True)
class PathArgument:
    """A file that a call names. The numbers are the positions of arguments."""

    use: Use
    path: int | None  # None if the descriptor alone names it
    descriptor: int | None = None
    follows: bool = True  # a symbolic link, unless the call's flags say otherwise


@dataclass(frozen=True)
class SizeIn:
    argument: int


@dataclass(frozen=True)
class Syscall:
    names: tuple[PathArgument, ...]
    flags: int | None = None
    texts: tuple[int, ...] = ()
    takes: Mapping[int, int | SizeIn] = field(default_factory=dict)  # buffers, with their sizes
    fills: Mapping[int, int | SizeIn] = field(default_factory=dict)
    unless: Unless | None = None


def _path(use: Use, *, follows: bool = True, position: int = 0) -> tuple[PathArgument, ...]:
    return (PathArgument(use, position, None, follows),)


def _at(use: Use, *, follows: bool = True, position: int = 0) -> tuple[PathArgument, ...]:
    return (PathArgument(use, position + 1, position, follows),)


def _entry(use: Use, position: int = 0) -> tuple[PathArgument, ...]:
    return _path(use, follows=False, position=position)


def _entry_at(use: Use, position: int = 0) -> tuple[PathArgument, ...]:
    return _at(use, follows=False, position=position)


_OPEN_FILE = (PathArgument(Use.CHANGE, None, 0),)
_STAT = 128 if IS_ARM else 144
_MOVE_AT = _entry_at(Use.REMOVE) + _entry_at(Use.REPLACE, 2)

# The numbers on x86-64 and on Arm, which lacks the older forms.
_TABLE: dict[str, tuple[int, int | None, Syscall]] = {
    "open": (2, None, Syscall(_path(Use.OPEN), flags=1)),
    "creat": (85, None, Syscall(_path(Use.OPEN))),
    "openat": (257, 56, Syscall(_at(Use.OPEN), flags=2)),
    "stat": (4, None, Syscall(_path(Use.READ), fills={1: _STAT})),
    "lstat": (6, None, Syscall(_entry(Use.READ), fills={1: _STAT})),
    "newfstatat": (262, 79, Syscall(_at(Use.READ), 3, fills={2: _STAT}, unless=Unless(3, EMPTY_PATH))),
    "statx": (332, 291, Syscall(_at(Use.READ), 2, fills={4: 256}, unless=Unless(2, EMPTY_PATH))),
    "statfs": (137, 43, Syscall(_path(Use.READ), fills={1: 120})),
    "access": (21, None, Syscall(_path(Use.READ))),
    "faccessat": (269, 48, Syscall(_at(Use.READ))),
    "faccessat2": (439, 439, Syscall(_at(Use.READ), flags=3)),
    "readlink": (89, None, Syscall(_entry(Use.READ), fills={1: SizeIn(2)})),
    "readlinkat": (267, 78, Syscall(_entry_at(Use.READ), fills={2: SizeIn(3)})),
    "getxattr": (191, 8, Syscall(_path(Use.READ), texts=(1,), fills={2: SizeIn(3)})),
    "lgetxattr": (192, 9, Syscall(_entry(Use.READ), texts=(1,), fills={2: SizeIn(3)})),
    "listxattr": (194, 11, Syscall(_path(Use.READ), fills={1: SizeIn(2)})),
    "llistxattr": (195, 12, Syscall(_entry(Use.READ), fills={1: SizeIn(2)})),
    "chdir": (80, 49, Syscall(_path(Use.ENTER))),
    "execve": (59, 221, Syscall(_path(Use.ENTER))),
    "execveat": (322, 281, Syscall(_at(Use.ENTER), flags=4)),
    "mkdir": (83, None, Syscall(_entry(Use.CREATE))),
    "mkdirat": (258, 34, Syscall(_entry_at(Use.CREATE))),
    "mknod": (133, None, Syscall(_entry(Use.CREATE))),
    "mknodat": (259, 33, Syscall(_entry_at(Use.CREATE))),
    "symlink": (88, None, Syscall(_entry(Use.CREATE, 1), texts=(0,))),
    "symlinkat": (266, 36, Syscall(_entry_at(Use.CREATE, 1), texts=(0,))),
    "link": (86, None, Syscall(_entry(Use.LINK) + _entry(Use.CREATE, 1))),
    "linkat": (265, 37, Syscall(_entry_at(Use.LINK) + _entry_at(Use.CREATE, 2), flags=4)),
    "unlink": (87, None, Syscall(_entry(Use.REMOVE))),
    "rmdir": (84, None, Syscall(_entry(Use.REMOVE))),
    "unlinkat": (263, 35, Syscall(_entry_at(Use.REMOVE))),
    "rename": (82, None, Syscall(_entry(Use.REMOVE) + _entry(Use.REPLACE, 1))),
    "renameat": (264, 38, Syscall(_MOVE_AT)),
    "renameat2": (316, 276, Syscall(_MOVE_AT)),
    "truncate": (76, 45, Syscall(_path(Use.CHANGE))),
    "chmod": (90, None, Syscall(_path(Use.CHANGE))),
    "fchmod": (91, 52, Syscall(_OPEN_FILE)),
    "fchmodat": (268, 53, Syscall(_at(Use.CHANGE))),
    "fchmodat2": (452, 452, Syscall(_at(Use.CHANGE), flags=3)),
    "chown": (92, None, Syscall(_path(Use.CHANGE))),
    "lchown": (94, None, Syscall(_entry(Use.CHANGE))),
    "fchown": (93, 55, Syscall(_OPEN_FILE)),
    "fchownat": (260, 54, Syscall(_at(Use.CHANGE), flags=4)),
    "utime": (132, None, Syscall(_path(Use.CHANGE), takes={1: 16})),
    "utimes": (235, None, Syscall(_path(Use.CHANGE), takes={1: 32})),
    "futimesat": (261, None, Syscall(_at(Use.CHANGE), takes={2: 32})),
    "utimensat": (280, 88, Syscall(_at(Use.CHANGE), flags=3, takes={2: 32})),
    "setxattr": (188, 5, Syscall(_path(Use.CHANGE), texts=(1,), takes={2: SizeIn(3)})),
    "lsetxattr": (189, 6, Syscall(_entry(Use.CHANGE), texts=(1,), takes={2: SizeIn(3)})),
    "fsetxattr": (190, 7, Syscall(_OPEN_FILE, texts=(1,), takes={2: SizeIn(3)})),
    "removexattr": (197, 14, Syscall(_path(Use.CHANGE), texts=(1,))),
    "lremovexattr": (198, 15, Syscall(_entry(Use.CHANGE), texts=(1,))),
    "fremovexattr": (199, 16, Syscall(_OPEN_FILE, texts=(1,))),
}

FILE_CALLS = {number: call for x86, arm, call in _TABLE.values() if (number := arm if IS_ARM else x86)}
RENAME_WITH_FLAGS = 276 if IS_ARM else 316
BIND, CONNECT, SEND_TO, SEND_MESSAGE, SEND_MESSAGES, KILL = (
    (200, 203, 206, 211, 269, 129) if IS_ARM else (49, 42, 44, 46, 307, 62)
)

HELD: dict[int, Unless | None] = {
    **{number: call.unless for number, call in FILE_CALLS.items()},
    **dict.fromkeys((BIND, CONNECT, SEND_MESSAGE, SEND_MESSAGES, KILL)),
    SEND_TO: Unless(4),
}
