"""Compares two files: byte by byte, and where that finds a difference, by what they hold."""

from __future__ import annotations

import gzip
import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np

from jupyter_memwatch.runner.compare.findings import Allowed, Doubt, Finding, Mismatch
from jupyter_memwatch.runner.compare.text import compare_text
from jupyter_memwatch.runner.compare.values import Values
from jupyter_memwatch.runner.describe import Describer
from jupyter_memwatch.runner.disk import data_ranges
from jupyter_memwatch.runner.values import Store

_BLOCK = 2**20
_TABLES = (".csv", ".tsv")
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")


@dataclass(frozen=True)
class Version:
    """One run's file."""

    open: Callable[[], IO[bytes]]
    mask: Callable[[str], str] = str  # hides that run's times in a line
    path: Path | None = None  # unless it is inside another file

    def inside(self, opener: Callable[[IO[bytes]], Any]) -> Version:
        return Version(lambda: opener(self.open()), self.mask)


class FileComparer:
    def __init__(self, store: Store, allowed: Allowed) -> None:
        self._store, self._allowed = store, allowed

    def compare(self, name: str, *versions: Version) -> Iterator[Finding]:
        """Compare the versions of the first run and the second, given the control's if there is one."""
        before, after, *control = versions
        if (mismatch := _first_byte(before, after)) is None:
            return
        with suppress(Exception):  # it is not what its name says, or its library is missing
            if (by_content := self._by_content(name, versions)) is not None:
                yield from by_content
                return
        yield Doubt("") if control and _first_byte(before, control[0]) else mismatch

    def _by_content(self, name: str, versions: tuple[Version, ...]) -> Iterator[Finding] | None:
        suffix = PurePath(name).suffix.lower()
        with versions[0].open() as file:
            start = file.read(_BLOCK)
        # An archive notes when it was written.
        if start.startswith(b"\x1f\x8b"):
            return self.compare(name.removesuffix(".gz"), *(one.inside(gzip.open) for one in versions))
        if start.startswith(b"PK\x03\x04"):
            return self._members(versions)
        if b"\0" not in start and suffix not in (".pkl", ".bin"):
            return self._lines(versions, is_table=suffix in _TABLES)
        if self._allowed.exact:
            return None
        read = {".npy": _array, ".parquet": _parquet, ".pq": _parquet, ".feather": _feather}.get(suffix)
        if (read := _pixels if suffix in _PICTURES else read) is None:
            return None
        allowed = Allowed() if read is _pixels else self._allowed
        describer = Describer(self._store)
        descriptions = [describer.describe(_read(read, one)) for one in versions]
        return None if describer.unreadable else Values(self._store, allowed).compare("", *descriptions)

    def _members(self, versions: tuple[Version, ...]) -> Iterator[Finding]:
        with ExitStack() as opened:
            archives = [zipfile.ZipFile(opened.enter_context(one.open())) for one in versions]
            old, new, *again = (archive.namelist() for archive in archives)
            if again and again[0] != old:
                yield Doubt("")
            elif old != new:
                yield Mismatch.of(", members", old, new)
            for name in old if old == new and again in ([], [old]) else ():
                pairs = zip(archives, versions, strict=True)
                members = (Version(partial(archive.open, name), one.mask) for archive, one in pairs)
                for finding in self.compare(name, *members):
                    yield replace(finding, where=f", {name}{finding.where}")

    def _lines(self, versions: tuple[Version, ...], *, is_table: bool) -> Iterator[Finding]:
        with ExitStack() as opened:
            old, new, *again = (
                io.TextIOWrapper(opened.enter_context(one.open()), "utf-8", "surrogateescape", newline="")
                for one in versions
            )
            masks = [one.mask for one in versions]
            yield from compare_text(old, new, chain(*again), self._allowed, is_table=is_table, masks=masks)


def _first_byte(before: Version, after: Version) -> Mismatch | None:
    with before.open() as old, after.open() as new:
        if not (before.path and after.path):
            return _first_in(old, new, 0, None)
        if (sizes := [one.stat().st_size for one in (before.path, after.path)])[0] != sizes[1]:
            return Mismatch.between("", (f"{size:,} bytes" for size in sizes))
        with before.path.open("rb") as first, after.path.open("rb") as second:
            ranges = sorted({*data_ranges(first.fileno()), *data_ranges(second.fileno())})
        return next(filter(None, (_first_in(old, new, start, end) for start, end in ranges)), None)


def _first_in(old: IO[bytes], new: IO[bytes], position: int, end: int | None) -> Mismatch | None:
    old.seek(position)
    new.seek(position)
    while end is None or position < end:
        first, second = old.read(_BLOCK), new.read(_BLOCK)
        if first != second:
            at = next(at for at in range(_BLOCK) if first[at : at + 1] != second[at : at + 1])
            both = (one[at : at + 1].hex() or "the end" for one in (first, second))
            return Mismatch.between(f", byte {position + at:,}", both)
        if not first:
            break
        position += len(first)
    return None


def _read(read: Callable[[Any], Any], version: Version) -> Any:
    if version.path:
        return read(version.path)
    with version.open() as file:
        return read(file)


def _array(file: Any) -> Any:
    return np.load(file, mmap_mode="r" if isinstance(file, Path) else None)


def _parquet(file: Any) -> Any:
    from pyarrow import parquet

    return parquet.read_table(file, memory_map=True)


def _feather(file: Any) -> Any:
    from pyarrow import feather

    return feather.read_table(file, memory_map=True)


def _pixels(file: Any) -> Any:
    from PIL import Image, ImageSequence

    with Image.open(file) as image:
        pages = ImageSequence.Iterator(image)
        frames = [page.convert("RGBA") if page.mode == "P" else page.copy() for page in pages]
    return np.asarray(frames if len(frames) > 1 else frames[0])
