"""Linux's seccomp notifications: a filter holds chosen system calls until another process answers them.

They need no privilege and no namespace, so they work in a default Docker container.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import platform
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

IS_ARM = platform.machine() == "aarch64"
MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}  # to the filter's name for each

# Calls that could reach a file unseen: io_uring, openat2, and any that is newer than our table.
# Programs do without them, as they do on an older Linux.
_ABSENT, _FIRST_UNKNOWN = (425, 437), 463

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
_NO_NEW_PRIVILEGES, _SECCOMP, _SET_FILTER = 38, 277 if IS_ARM else 317, 1
_KEEP_SPECULATING, _NEW_LISTENER, _IGNORE_SIGNALS = 4, 8, 32
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_MAX_PATH = 4096

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long


@dataclass(frozen=True)
class Unless:
    """Lets a call pass unseen if an argument has one of these bits, or with no bits if it is zero."""

    argument: int
    bits: int = 0


def syscall(number: int, *arguments: object) -> int:
    words = (ctypes.c_ulong(one) if isinstance(one, int) else one for one in arguments)
    result: int = libc.syscall(ctypes.c_long(number), *words)
    if result < 0:
        raise failure(ctypes.get_errno())
    return result


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def install(held: Mapping[int, Unless | None]) -> int:
    """Filter this thread and all that it starts. Return the descriptor on which the calls arrive."""
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, MACHINES[platform.machine()]), _return(_NO_SUCH_CALL)]
    steps += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _FIRST_UNKNOWN), _return(_NO_SUCH_CALL)]
    bodies = {number: _hold(unless) for number, unless in held.items()}
    for number, body in (bodies | {number: [_return(_NO_SUCH_CALL)] for number in _ABSENT}).items():
        steps += [(_IF_EQUAL, 0, len(body), number), *body]
    steps.append(_return(_ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    flags = _NEW_LISTENER | _KEEP_SPECULATING
    with suppress(OSError):  # the last flag came with Linux 5.19
        return syscall(_SECCOMP, _SET_FILTER, flags | _IGNORE_SIGNALS, program)
    return syscall(_SECCOMP, _SET_FILTER, flags, program)


def _return(verdict: int) -> tuple[int, int, int, int]:
    return _RETURN, 0, 0, verdict


def _hold(unless: Unless | None) -> list[tuple[int, int, int, int]]:
    if unless is None:
        return [_return(_NOTIFY)]
    low_half = 16 + 8 * unless.argument
    test = [(_LOAD, 0, 0, low_half), (_IF_ANY_BIT, 0, 1, unless.bits)]
    if not unless.bits:
        test = [
            (_LOAD, 0, 0, low_half),
            (_IF_EQUAL, 0, 3, 0),
            (_LOAD, 0, 0, low_half + 4),
            (_IF_EQUAL, 0, 1, 0),
        ]
    return [*test, _return(_ALLOW), _return(_NOTIFY)]


def answer_quickly(listener: int) -> None:
    """Have Linux 6.6 and later switch straight between the caller and us."""
    with suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, 1)


class HeldCall:
    """One system call that waits for its answer."""

    def __init__(self, listener: int) -> None:
        self._listener = listener
        received = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(listener, _RECEIVE, received)
        self._id, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(received)
        self.thread: int = thread
        self.number: int = number
        self.arguments: list[int] = arguments

    def signed(self, argument: int) -> int:
        return ctypes.c_int(self.arguments[argument]).value

    def read(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        except (OSError, OverflowError):
            raise failure(errno.EFAULT) from None
        finally:
            os.close(memory)

    def text(self, address: int) -> bytes:
        text, end, _ = self.read(address, 256).partition(b"\0")
        return text if end else self.read(address, _MAX_PATH).partition(b"\0")[0]

    def write(self, address: int, content: bytes) -> None:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_WRONLY)
        try:
            os.pwrite(memory, content, address)
        finally:
            os.close(memory)

    def give(self, descriptor: int, *, closes_on_exec: bool, in_place_of: int | None = None) -> int:
        """Copy one of our descriptors into the caller, and return its number there."""
        flags = os.O_CLOEXEC if closes_on_exec else 0
        request = struct.pack("QIIII", self._id, in_place_of is not None, descriptor, in_place_of or 0, flags)
        return int(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, bytearray(request)))

    def answer(self, result: int | None) -> None:
        """Give a result, or minus an error number. With None, Linux carries the call out."""
        value = result or 0
        response = struct.pack("QqiI", self._id, max(value, 0), min(value, 0), result is None)
        with suppress(FileNotFoundError):  # the caller has been killed
            fcntl.ioctl(self._listener, _SEND, bytearray(response))
