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

# Calls that could act unseen: pidfd_send_signal, io_uring, openat2, and any newer than our table.
# Programs do without them, as they do on an older Linux.
_ABSENT, _FIRST_UNKNOWN = (424, 425, 437), 463

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
_NO_NEW_PRIVILEGES, _SECCOMP, _SET_FILTER = 38, 277 if IS_ARM else 317, 1
_KEEP_SPECULATING, _NEW_LISTENER, _IGNORE_SIGNALS = 4, 8, 32
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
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
        test = [test[0], (_IF_EQUAL, 0, 3, 0), (_LOAD, 0, 0, low_half + 4), (_IF_EQUAL, 0, 1, 0)]
    return [*test, _return(_ALLOW), _return(_NOTIFY)]


class HeldCall:
    """Stands at one held call at a time. An import makes thousands, so this is written to be quick."""

    def __init__(self, descriptor: int) -> None:
        self._listener = descriptor
        self._id = self.thread = self.number = 0
        self.arguments: list[int] = []
        self._memory, self._memory_of = -1, 0
        with suppress(OSError):  # from Linux 6.6 on, switch straight between the caller and us
            fcntl.ioctl(descriptor, _SET_FLAGS, 1)

    def wait(self) -> None:
        """Go on to the next call."""
        received = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(self._listener, _RECEIVE, received)
        self._id, self.thread, _, self.number, _, _, *self.arguments = _NOTIFICATION.unpack(received)

    def signed(self, argument: int) -> int:
        return ctypes.c_int(self.arguments[argument]).value

    def read(self, address: int, size: int) -> bytes:
        if self._memory_of != self.thread:
            self.forget_memory()
            self._memory, self._memory_of = os.open(f"/proc/{self.thread}/mem", os.O_RDWR), self.thread
        try:
            content = os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            content = b""
        if size and not content:
            raise failure(errno.EFAULT)
        return content

    def text(self, address: int) -> bytes:
        text, end, _ = self.read(address, 256).partition(b"\0")
        return text if end else self.read(address, _MAX_PATH).partition(b"\0")[0]

    def write(self, address: int, content: bytes) -> None:
        """Write to the caller's memory, which a read must have opened."""
        os.pwrite(self._memory, content, address)

    def forget_memory(self) -> None:
        """Close the caller's memory, since a new program gets new memory under the same id."""
        if self._memory_of:
            os.close(self._memory)
        self._memory_of = 0

    def give(self, descriptor: int, *, closes_on_exec: bool, in_place_of: int | None = None) -> int:
        """Copy one of our descriptors into the caller, and return its number there."""
        flags = os.O_CLOEXEC if closes_on_exec else 0
        request = struct.pack("QIIII", self._id, in_place_of is not None, descriptor, in_place_of or 0, flags)
        return int(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, bytearray(request)))

    def answer(self, result: int | None) -> None:
        """Give a result, or minus an error number. With None, Linux carries the call out."""
        fields = (0, 0, 1) if result is None else (max(result, 0), min(result, 0), 0)
        fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, *fields))
