"""Answers the system calls that name a file: lets each pass, carries it out on the mirror, or forbids it."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import re
import stat
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from jupyter_memwatch.runner.confine.calls import (
    FOLLOW,
    NO_FOLLOW,
    RENAME_WITH_FLAGS,
    PathArgument,
    SizeIn,
    Syscall,
    Use,
)
from jupyter_memwatch.runner.confine.mirror import Mirror
from jupyter_memwatch.runner.confine.rules import ENTERING, SHADOWS, Forbidden, Rules, is_within
from jupyter_memwatch.runner.confine.seccomp import HeldCall, failure, syscall

SQLITE_SIDE_FILE = re.compile(r"-(wal|shm)$")  # even a reader makes these

_WORKING_DIRECTORY = -100
_SWAP = 2  # a flag of renameat2
_MAX_BUFFER = 2**16
_CREAT_FLAGS = os.O_CREAT | os.O_WRONLY | os.O_TRUNC
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
_SYSTEM_FACTS = re.compile(r"/(proc|sys)/(?!.*\b(fd|cwd|root|\.\.)/)")
_OWN_SETTINGS = re.compile(r"/proc/\d+/")
_SHARED_MEMORY = "/dev/shm"


@dataclass
class _File:
    name: PathArgument
    use: Use
    spelling: str  # absolute, as Linux would read it
    path: str
    place: str
    is_diverted: bool  # Linux would not find the place by that spelling
    is_open: bool  # the call names it by a descriptor alone


class Files:
    def __init__(self, rules: Rules, mirror: Mirror) -> None:
        self._rules, self._mirror = rules, mirror
        self.shared_memory: set[str] = set()  # the entries that the trial made there
        self.written_outside: set[str] = set()  # if it is unconfined

    def is_plain_read(self, held: HeldCall, call: Syscall) -> bool:
        """Pass the commonest call quickly: one that reads an untouched file by its absolute path."""
        name = call.names[0]
        flags = _WRITING if call.flags is None else held.arguments[call.flags]
        if name.use is not Use.READ and (name.use is not Use.OPEN or flags & (_WRITING | ENTERING)):
            return False
        spelling = os.fsdecode(held.text(held.arguments[name.path or 0]))
        return bool(_SYSTEM_FACTS.match(spelling)) or self._mirror.is_untouched(spelling)

    def answer(self, held: HeldCall, call: Syscall) -> int | None:
        flags = _CREAT_FLAGS if call.names[0].use is Use.OPEN else 0
        if call.flags is not None:
            flags = held.signed(call.flags)
        found = [self._find(held, name, flags) for name in call.names]
        files = [file for file in found if file]
        if call.names[0].use is Use.ENTER:
            held.forget_memory()
        if len(files) < len(found):
            return None
        first = files[0]
        if first.use is Use.ENTER:
            self._enter(first)
            return None
        if held.number == RENAME_WITH_FLAGS and held.arguments[4] & _SWAP:
            raise failure(errno.EINVAL)  # as on a file system that can't swap
        for file in files:
            self._prepare(file, flags if file.name.use is Use.OPEN else 0)
        is_renaming = first.use is Use.REMOVE and is_within(first.place, self._rules.scratch)
        if first.use is Use.REMOVE and len(files) == 2:
            self._check_move(*files)
        if first.place.startswith(("/proc/", "/dev/")) and len(files) == 1:
            return None  # these mean something else to each process
        if not is_renaming and not any(file.is_diverted for file in files):
            return None
        if first.name.use is Use.OPEN:
            return _open(held, call, first, flags)
        result = _carry_out(held, call, files)
        if is_renaming:
            self._mirror.note_move(*(file.place for file in files))
        return result

    def _check_move(self, source: _File, target: _File) -> None:
        """Check a move between the scratch folder and the user's, which only an unconfined trial makes."""
        is_from_scratch = is_within(source.place, self._rules.scratch)
        is_to_scratch = is_within(target.place, self._rules.scratch)
        if is_to_scratch and not is_from_scratch and not source.path.startswith(_SHARED_MEMORY):
            raise Forbidden(f"moves {source.path} to {target.path}, which is not kept. Copy it instead")
        if is_from_scratch and not is_to_scratch:
            if os.path.isdir(source.place):
                raise failure(errno.EXDEV)  # it holds stand-ins, and callers then copy
            self._mirror.own(source.path)

    def prepare_socket(self, held: HeldCall, name: str, use: Use) -> str:
        """Return the path of a socket, which only the caller can bind or connect to."""
        spelling = self._absolute(held, None, name)
        file = self._file(held, PathArgument(use, 0), use, spelling, follow=use is Use.READ)
        self._prepare(file, 0)
        if file.is_diverted and use is Use.CREATE:
            raise Forbidden(f"makes a socket at {file.path}")
        return file.path

    def _find(self, held: HeldCall, name: PathArgument, flags: int) -> _File | None:
        """Return None for a name that is none of our business."""
        use, follow = name.use, name.follows
        if use is Use.OPEN:
            is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
            follow = not (flags & os.O_NOFOLLOW or is_exclusive)
            use = Use.CREATE if is_exclusive else Use.READ
            if not is_exclusive and flags & _WRITING:
                use = Use.CHANGE
        elif use is not Use.CREATE and flags & (NO_FOLLOW | FOLLOW):
            follow = not flags & NO_FOLLOW
        address = 0 if name.path is None else held.arguments[name.path]
        text = os.fsdecode(held.text(address)) if address else ""
        takes_a_descriptor = name.use is not Use.OPEN and name.descriptor is not None
        if not text and not (takes_a_descriptor and use in (Use.CHANGE, Use.LINK)):
            return None
        spelling = self._absolute(held, name.descriptor, text)
        if not text and (is_within(spelling, self._rules.scratch) or not os.path.lexists(spelling)):
            return None if use is Use.CHANGE else self._file(held, name, use, spelling, follow=False)
        file = self._file(held, name, use, spelling, follow=follow or (use is Use.READ and text[-1] == "/"))
        file.is_open = not text
        return file

    def _absolute(self, held: HeldCall, descriptor: int | None, text: str) -> str:
        if text.startswith("/"):
            return text
        number = _WORKING_DIRECTORY if descriptor is None else held.signed(descriptor)
        link = "cwd" if number == _WORKING_DIRECTORY else f"fd/{number}"
        start = os.readlink(f"/proc/{held.thread}/{link}")
        return f"{start.rstrip('/')}/{text.removeprefix('./')}" if text else start

    def _file(self, held: HeldCall, name: PathArgument, use: Use, spelling: str, *, follow: bool) -> _File:
        path, is_diverted = self._mirror.resolve(spelling.rstrip("/"), held.thread, follow=follow)
        place = self._mirror.place(path)
        return _File(name, use, spelling, path, place, is_diverted and place != spelling, is_open=False)

    def _prepare(self, file: _File, open_flags: int) -> None:
        """Make the place one that the call may change, or raise."""
        mirror, path = self._mirror, file.path
        if file.use is Use.READ:
            # A descriptor of a renamed folder must not lead back to the old name.
            is_renamed = file.place != path and not is_within(file.place, self._rules.scratch)
            if is_renamed and os.path.isdir(file.place):
                file.place = mirror.own(path)
            if open_flags & ENTERING and mirror.region(path) and os.path.isdir(file.place):
                file.place, file.is_diverted = mirror.own(path), True
            return
        if file.use is Use.CREATE:
            if os.path.lexists(file.place):
                raise failure(errno.EEXIST)
            mirror.note_move(None)
        if not mirror.region(path) and not is_within(path, self._rules.scratch):
            if not self._may_borrow(file, open_flags):
                self._allow_outside(file, open_flags)
                return
            mirror.borrowed.add(path)
        if open_flags & os.O_TRUNC:
            mirror.empty(mirror.own(path, content=False))
        file.place = mirror.own(path, content=file.use in (Use.CHANGE, Use.LINK))
        file.is_diverted = file.place != file.spelling

    def _may_borrow(self, file: _File, open_flags: int) -> bool:
        """Allow a copy that must not change, since SQLite opens a file for writing just to read it."""
        is_tentative = open_flags & (os.O_RDWR | os.O_TRUNC | os.O_APPEND) == os.O_RDWR
        is_system = file.path.startswith(("/proc/", "/dev/", "/sys/"))
        exists = os.path.isfile(SQLITE_SIDE_FILE.sub("", file.path))
        return is_tentative and exists and not (self._rules.unconfined or is_system)

    def _allow_outside(self, file: _File, open_flags: int) -> None:
        path, exists = file.path, os.path.lexists(file.path)
        if _OWN_SETTINGS.match(path) or (self._rules.bytecode and is_within(path, self._rules.bytecode)):
            return
        if open_flags and exists and stat.S_ISCHR(os.lstat(path).st_mode):  # a GPU, a terminal, /dev/null
            return
        if is_within(path, _SHARED_MEMORY):
            entry = "/".join(path.split("/")[:4])
            if not os.path.lexists(entry):
                self.shared_memory.add(entry)
            if entry in self.shared_memory or (open_flags and entry == _SHARED_MEMORY):
                return
        if "/__pycache__" in path and not self._rules.unconfined:
            raise failure(errno.EACCES)  # Python and numba do without
        # What would fail anyway is no reason to stop.
        may_create = file.use in (Use.CREATE, Use.REPLACE) or open_flags & os.O_CREAT
        if not exists and not (may_create and os.path.isdir(os.path.dirname(path))):
            raise failure(errno.ENOENT)
        if not os.access(path if exists and file.use is Use.CHANGE else os.path.dirname(path), os.W_OK):
            raise failure(errno.EACCES)
        if file.use is Use.LINK:
            raise failure(errno.EXDEV)  # callers then copy
        if not self._rules.unconfined:
            raise Forbidden(f"{'removes' if file.use is Use.REMOVE else 'writes to'} {path}")
        self.written_outside.add(path)

    def _enter(self, file: _File) -> None:
        """Arrange for the spelling to lead to the file, since the call can't be diverted."""
        if not file.is_diverted:
            return
        os.stat(file.place)
        shadows = f"{self._rules.scratch}/{SHADOWS}"
        if is_within(file.spelling, shadows):
            named = self._mirror.resolve(file.spelling.rstrip("/"), 0, follow=False)[0]
            for path in filter(self._mirror.region, (named, file.path)):
                self._mirror.own(path)
            reached = os.path.realpath(file.spelling)
            if is_within(reached, shadows) and not os.path.lexists(reached):  # it is beside the folder
                os.makedirs(os.path.dirname(reached), exist_ok=True)
                os.symlink(self._mirror.place(file.path), reached)
        with suppress(OSError):
            if os.path.isdir(file.spelling) or os.path.samefile(file.spelling, self._mirror.place(file.path)):
                return
        raise Forbidden(f"makes {file.path}, and then runs or enters it by that name. Use a relative path")


def _spelled_place(file: _File) -> bytes:
    """Keep a last slash, which asks for a folder."""
    return os.fsencode(file.place + "/" * (file.spelling.endswith("/") and not file.is_open))


def _open(held: HeldCall, call: Syscall, file: _File, flags: int) -> int:
    mode = held.arguments[(call.flags or 0) + 1] & 0o7777
    # A named pipe must not keep us waiting, and Linux hands over no O_PATH descriptor.
    descriptor = os.open(_spelled_place(file), flags & ~os.O_PATH | os.O_NONBLOCK, mode)
    try:
        if not flags & os.O_NONBLOCK:
            fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) & ~os.O_NONBLOCK)
        return held.give(descriptor, closes_on_exec=bool(flags & os.O_CLOEXEC))
    finally:
        os.close(descriptor)


def _carry_out(held: HeldCall, call: Syscall, files: list[_File]) -> int:
    """Make the same call ourselves, with the places for the paths."""

    def size_of(size: int | SizeIn) -> int:
        return size if isinstance(size, int) else min(held.arguments[size.argument], _MAX_BUFFER)

    arguments: list[object] = list(held.arguments)
    for position in call.texts:
        arguments[position] = held.text(held.arguments[position])
    for position, size in (*call.takes.items(), *call.fills.items()):
        if isinstance(size, SizeIn):
            arguments[size.argument] = size_of(size)
        if held.arguments[position] and position in call.takes:
            arguments[position] = held.read(held.arguments[position], size_of(size))
    buffers = {position: ctypes.create_string_buffer(size_of(size)) for position, size in call.fills.items()}
    with ExitStack() as opened:
        for file in files:
            if file.is_open and file.name.descriptor is not None:
                arguments[file.name.descriptor] = descriptor = os.open(file.place, os.O_RDONLY)
                opened.callback(os.close, descriptor)
            if file.name.path is not None and held.arguments[file.name.path]:
                arguments[file.name.path] = b"" if file.is_open else _spelled_place(file)
        result = syscall(held.number, *(buffers.get(at, one) for at, one in enumerate(arguments)))
    for position, buffer in buffers.items():
        filled = buffer.raw[:result] if isinstance(call.fills[position], SizeIn) else buffer.raw
        held.write(held.arguments[position], filled)
    return result
