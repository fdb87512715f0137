"""A file of JSON lines with one writer, which others follow as it grows and is rewritten shorter."""

from __future__ import annotations

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterable
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Any, NamedTuple

from jupyter_memwatch import clock
from jupyter_memwatch.unpatched import os, private_copy

if sys.platform != "win32":
    fcntl = private_copy("fcntl")

MAX_BYTES = 16 * 2**20  # read from any one file; the writers stay far below it

_FIRST_LINE = re.compile(rb'\{"generation":(\d{1,15})\}\n')
_LONG_NUMBER = re.compile(rb"[0-9]{19}")
_RETRIES, _RETRY_SECONDS = 10, 0.01
_FLAGS = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)


class Position(NamedTuple):
    generation: int  # changes with each rewrite
    offset: int


class Chunk(NamedTuple):
    records: list[Any]
    end: Position
    from_start: bool


class Log:
    """The writing end. Its methods raise OSError for a disk that fails."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._number = 0  # of the last descriptor

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None

    def rewrite(self, lines: Iterable[str]) -> None:
        """Replace the file, and open it for appending. After any failure, this is the way to go on."""
        self.close()
        generation = int.from_bytes(os.urandom(6), "big")
        replace(self._path, "\n".join([f'{{"generation":{generation}}}', *lines, ""]))
        self._descriptor = opened = os.open(self._path, _FLAGS | os.O_APPEND, 0o600)
        if opened < self._number and sys.platform != "win32":  # a script has ours apart from its own
            self._descriptor = fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, self._number)
            os.close(opened)
        self._number = self._descriptor

    def append(self, line: str) -> None:
        """Unbuffered, so that it outlives a killed process."""
        if self._descriptor is None:
            raise OSError(f"{self._path.name} is not open")
        try:
            _write(self._descriptor, line + "\n")
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)


def follow(path: Path, after: Position | None = None) -> Chunk:
    """The whole lines past `after`, or all of them if the file has been rewritten. Damage is skipped."""
    try:
        with open_to_read(path) as file:
            first = _FIRST_LINE.match(file.readline(64))
            generation, start = (int(first[1]), first.end()) if first else (0, 0)
            size = file.seek(0, os.SEEK_END)
            resumed = after if after and after.generation == generation and after.offset <= size else None
            start = file.seek(resumed.offset if resumed else start)
            data = file.read(min(size - start, MAX_BYTES))
    except OSError:
        return Chunk([], Position(0, 0), from_start=after != (0, 0))
    whole = data[: data.rfind(b"\n") + 1]
    records = [record for line in whole.splitlines() if (record := parse(line)) is not None]
    return Chunk(records, Position(generation, start + len(whole)), from_start=resumed is None)


def replace(path: Path, text: str) -> None:
    """Readers see the old text or the new, never a part."""
    draft = path.with_suffix(".new")
    try:
        descriptor = os.open(draft, _FLAGS | os.O_TRUNC, 0o600)
        try:
            _write(descriptor, text)
        finally:
            os.close(descriptor)
        patiently(os.replace, draft, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def patiently(change: Callable[..., None], *paths: Path) -> None:
    """Windows won't replace or delete a file while anyone is reading it."""
    for _ in range(_RETRIES):
        with contextlib.suppress(PermissionError):
            return change(*paths)
        clock.sleep(_RETRY_SECONDS)
    return change(*paths)


def open_to_read(path: Path) -> BufferedReader:
    """Like `open`, which the user's code may have patched."""
    return BufferedReader(FileIO(path))


def read(path: Path) -> bytes:
    """Empty if it cannot be read."""
    try:
        with open_to_read(path) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES))
    except OSError:
        return b""


def parse(data: bytes) -> Any:
    """None for anything but JSON that a browser would read too."""
    try:
        return (_WARY_DECODER if _LONG_NUMBER.search(data) else _DECODER).decode(data.decode())
    except (ValueError, RecursionError):
        return None


def _finite(text: str) -> float:
    if not abs(number := float(text)) < 1e18:
        raise ValueError(f"{text} is no time or size")
    return number


def _bounded(text: str) -> int:
    _finite(text)
    return int(text)


def _write(descriptor: int, text: str) -> None:
    data = text.encode()
    while data:  # a short write comes before the error that explains it
        data = data[os.write(descriptor, data) :]


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
_WARY_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, parse_int=_bounded)  # slower
