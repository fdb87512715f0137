"""The float32 copy of one numpy array, on which its views are made again."""

from __future__ import annotations

import ctypes
import mmap
import sys
import time
import weakref
from collections.abc import Iterator
from typing import Any

from jupyter_memwatch.fixes.frames import Piece
from jupyter_memwatch.heap.adapters.numpy import address
from jupyter_memwatch.heap.pages import whole_pages
from jupyter_memwatch.heap.pools import c_function
from jupyter_memwatch.plans.layout import Split, as_slice, lanes_of, locate, runs

_CHUNK = 2**19  # values: 4 MiB of the source


def same_view(view: Any, parent: Any, new_parent: Any) -> Any:
    """What is to `new_parent` as `view` is to `parent`. The two parents have one layout, and any dtypes."""
    if view is parent:
        return new_parent
    np, old, new = sys.modules["numpy"], parent.itemsize, new_parent.itemsize
    if not view.size:
        return np.empty(view.shape, new_parent.dtype)
    offset, strides = (address(view) - address(parent)) // old * new, [s // old * new for s in view.strides]
    return np.ndarray(view.shape, new_parent.dtype, np.asarray(new_parent).ravel("K"), offset, strides)


def keep_traits(old: Any, new: Any) -> Any:
    """A matrix or a read-only array stays so. It is a view, since its parent may still have to be filled."""
    if type(old) is sys.modules["numpy"].matrix:
        new = new.view(type(old))
    if old.flags.writeable:
        return new
    new = new.view()
    new.flags.writeable = False
    return new


class Recast:
    """The result is allocated at once, which takes no RAM until `fill` writes to it."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._allocate()

    def _allocate(self) -> None:
        self._result = sys.modules["numpy"].empty_like(self._source, dtype="float32", order="K")

    def view(self, array: Any) -> Any:
        return keep_traits(array, same_view(array, self._source, self._result))

    def pieces(self, block: Any) -> list[Piece]:
        return [Piece(self.view(block), None)]

    def fill(self, *, release: bool) -> None:
        """With `release`, the source's pages go back to the system as soon as they have been copied."""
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
        """The last proof: after the rebinding, nothing but this object may be left with the source."""
        # A thread that looks at our frames, as a profiler does, keeps their locals for a moment.
        for _ in range(20 if self._source.size > 8 * _CHUNK else 1):
            if sys.getrefcount(self._source) == 2:
                return not weakref.getweakrefcount(self._source)
            time.sleep(0.01)
        return False

    def _copy(self) -> Iterator[int]:
        """Copies in memory order, and tells how many of the source's first values it has done with."""
        source, result = self._source.ravel("K"), self._result.ravel("K")
        for start in range(0, source.size, _CHUNK):
            result[start : start + _CHUNK] = source[start : start + _CHUNK]
            yield min(start + _CHUNK, source.size)


class SplitRecast(Recast):
    """For a pandas block in which some columns stay float64. Left where they are, they would pin it all."""

    def __init__(self, source: Any, block: Any, kept: frozenset[int]) -> None:
        self._transposed = lanes_of(source, block) is not source
        self._split = Split(source.shape[self._transposed], kept)
        super().__init__(source)

    @property
    def _table(self) -> Any:
        return self._source.T if self._transposed else self._source

    def _allocate(self) -> None:
        rows, order = self._table.shape[1], "C" if self._table.flags.c_contiguous else "F"
        self._sides = [
            sys.modules["numpy"].empty((len(lanes), rows), dtype, order)
            for lanes, dtype in zip(self._split.lanes, ("float32", "float64"), strict=True)
        ]

    def view(self, array: Any) -> Any:
        place = locate(array, self._table)
        assert place
        [(side, lanes, _)] = self._split.pieces(place)
        new = self._sides[side][lanes, as_slice(place.rows)]
        if array.ndim == 1:
            return keep_traits(array, new[:, 0] if place.lanes_first else new[0])
        return keep_traits(array, new if place.lanes_first else new.T)

    def pieces(self, block: Any) -> list[Piece]:
        place = locate(block, self._table)
        if not place or place.lanes_first != (block.ndim == 2):
            return []
        if block.ndim == 1:
            return [Piece(self.view(block), None)]
        return [
            Piece(keep_traits(block, self._sides[side][lanes, as_slice(place.rows)]), columns)
            for side, lanes, columns in self._split.pieces(place)
        ]

    def _copy(self) -> Iterator[int]:
        table = self._table
        count, rows = table.shape
        sides = list(zip(self._sides, self._split.lanes, strict=True))
        if table.flags.c_contiguous:
            targets = {lane: side[index] for side, lanes in sides for index, lane in enumerate(lanes)}
            for lane in range(count):
                for start in range(0, rows, _CHUNK):
                    targets[lane][start : start + _CHUNK] = table[lane, start : start + _CHUNK]
                    yield lane * rows + min(start + _CHUNK, rows)
            return
        # Only views: a temporary copy could fail for lack of room, after pages have been released.
        pairs = [(side[run], table[as_slice(lanes[run])]) for side, lanes in sides for run in runs(lanes)]
        step = max(1, _CHUNK // count)
        for start in range(0, rows, step):
            for target, source in pairs:
                target[:, start : start + step] = source[:, start : start + step]
            yield min(start + step, rows) * count
