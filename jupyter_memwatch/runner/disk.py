"""Room on the disk, and files with holes."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator

_SPARED_SHARE, _MOST_SPARED = 0.1, 2 * 10**9


def has_room(folder: str | os.PathLike[str], size: int) -> bool:
    """Tell whether this many more bytes would leave some of the disk to other programs."""
    usage = shutil.disk_usage(folder)
    return not size or usage.free - size > min(_SPARED_SHARE * usage.total, _MOST_SPARED)


def data_ranges(descriptor: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each part of a file that is no hole. It moves the file's position."""
    size, end = os.fstat(descriptor).st_size, 0
    if not hasattr(os, "SEEK_DATA"):
        yield 0, size
        return
    while end < size:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
        except OSError:  # only a hole is left
            return
        end = os.lseek(descriptor, start, os.SEEK_HOLE)
        yield start, end
