"""The float32 copy of one numpy array, on which its views are made again."""

from __future__ import annotations

import ctypes
import mmap
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from jupyter_memwatch import clock
from jupyter_memwatch.fixes.float32.columns import ColumnSplit, as_slice, columns_of, locate, stretches
from jupyter_memwatch.fixes.frames import Piece
from jupyter_memwatch.fixes.views import keep_traits, same_view
from jupyter_memwatch.heap.lines import ONE_BY_ROUNDING
from jupyter_memwatch.heap.pages import whole_pages
from jupyter_memwatch.libraries.numpy import address
from jupyter_memwatch.probes.malloc import c_function

_CHUNK = 2**19  # values: 4 MiB of the source


def keep_off_one(narrow: Any, wide: Any) -> None:
    """Move each value that rounded to 1 back to its own side of 1. Among millions, one is bound to."""
    np = sys.modules["numpy"]
    at = np.nonzero(narrow == 1)
    near = wide[at]
    narrow[at] = np.select([near < 1, near > 1 + ONE_BY_ROUNDING], [1 - 2**-24, 1 + 2**-23], 1)


class Float32Copy:
    """The result is allocated at once, which takes no RAM until `fill` writes to it."""

    def __init__(self, source: Any) -> None:
        self.avoids_one = False
        self._source = source
        self._allocate()

    def _allocate(self) -> None:
        self._result = sys.modules["numpy"].empty_like(self._source, dtype="float32", order="K")

    def view(self, array: Any) -> Any:
        return same_view(self._source, self._result, array)

    def pieces(self, block: Any) -> list[Piece]:
        return [Piece(self.view(block), None)]

    def fill(self, *, release: bool) -> None:
        """Copy the values. With `release`, give the source's pages back as soon as they are copied."""
        release = release and self._is_sole_holder()
        start = address(self._source)
        madvise = c_function("madvise", ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
        released = whole_pages(start, 0)[0]
        with sys.modules["numpy"].errstate(all="ignore"):
            for copied in self._copy():
                end = whole_pages(start, copied * self._source.itemsize)[1]
                if release and end > released:
                    release, released = madvise(released, end - released, mmap.MADV_DONTNEED) == 0, end

    def _is_sole_holder(self) -> bool:
        """Check, just before pages are released, that only this object still refers to the source."""
        # A thread that looks at our frames, as a profiler does, keeps their locals for a moment.
        for _ in range(20 if self._source.size > 8 * _CHUNK else 1):
            if sys.getrefcount(self._source) == 2:
                return not weakref.getweakrefcount(self._source)
            clock.sleep(0.01)
        return False

    def _assign(self, target: Any, source: Any) -> None:
        target[...] = source
        if self.avoids_one and target.dtype == "float32":
            keep_off_one(target, source)

    def _copy(self) -> Iterator[int]:
        """Copy in memory order, and yield the number of values copied so far."""
        source, result = self._source.ravel("K"), self._result.ravel("K")
        for start in range(0, source.size, _CHUNK):
            self._assign(result[start : start + _CHUNK], source[start : start + _CHUNK])
            yield min(start + _CHUNK, source.size)


class SplitCopy(Float32Copy):
    """For a pandas block in which some columns stay float64. They are copied too, to free the old block."""

    def __init__(self, source: Any, block: Any, kept: frozenset[int]) -> None:
        self._transposed = columns_of(source, block) is not source
        self._split = ColumnSplit(source.shape[self._transposed], kept)
        super().__init__(source)

    @property
    def _table(self) -> Any:
        return self._source.T if self._transposed else self._source

    def _allocate(self) -> None:
        rows, order = self._table.shape[1], "C" if self._table.flags.c_contiguous else "F"
        self._sides = [
            sys.modules["numpy"].empty((len(columns), rows), dtype, order)
            for columns, dtype in zip(self._split.columns, ("float32", "float64"), strict=True)
        ]

    def view(self, array: Any) -> Any:
        place = locate(array, self._table)
        assert place
        [(side, columns, _)] = self._split.pieces(place)
        new = self._sides[side][columns, as_slice(place.rows)]
        if array.ndim == 1:
            return keep_traits(array, new[:, 0] if place.columns_first else new[0])
        return keep_traits(array, new if place.columns_first else new.T)

    def pieces(self, block: Any) -> list[Piece]:
        place = locate(block, self._table)
        if not place or place.columns_first != (block.ndim == 2):
            return []
        if block.ndim == 1:
            return [Piece(self.view(block), None)]
        return [
            Piece(keep_traits(block, self._sides[side][columns, as_slice(place.rows)]), own)
            for side, columns, own in self._split.pieces(place)
        ]

    def _copy(self) -> Iterator[int]:
        table = self._table
        count, rows = table.shape
        sides = list(zip(self._sides, self._split.columns, strict=True))
        if table.flags.c_contiguous:
            targets = {column: side[index] for side, columns in sides for index, column in enumerate(columns)}
            for column in range(count):
                for start in range(0, rows, _CHUNK):
                    part = slice(start, start + _CHUNK)
                    self._assign(targets[column][part], table[column, part])
                    yield column * rows + min(start + _CHUNK, rows)
            return
        # Only views: a temporary copy could fail for lack of room, after pages have been released.
        pairs = [(side[run], table[as_slice(own[run])]) for side, own in sides for run in stretches(own)]
        step = max(1, _CHUNK // count)
        for start in range(0, rows, step):
            for target, source in pairs:
                self._assign(target[:, start : start + step], source[:, start : start + step])
            yield min(start + step, rows) * count
