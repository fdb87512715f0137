"""Where a frame's columns lie in the numpy array that owns their memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from jupyter_memwatch.libraries.numpy import address


@dataclass(frozen=True)
class Place:
    """A view, as a range of a table's columns and a range of its rows."""

    columns: range
    rows: range
    columns_first: bool  # its first axis goes across the columns


def columns_of(parent: Any, block: Any) -> Any:
    """Return the parent as a table shaped (columns, rows), oriented like this pandas block; or None."""
    if parent.ndim == 1:
        return parent[None] if block.ndim == 1 or len(block) == 1 else None
    for table in (parent, parent.T) if parent.ndim == 2 else ():
        if (place := locate(block, table)) and place.columns_first == (block.ndim == 2):
            return table
    return None


def locate(view: Any, table: Any) -> Place | None:
    """Find the view in the table. Return None unless each of its axes runs along one of the table's."""
    if view.ndim not in (1, 2) or not view.size:
        return None
    start = address(view) - address(table)
    origin, spans = _position(start, table), {}
    for axis, (length, stride) in enumerate(zip(view.shape, view.strides, strict=True)):
        if length > 1:
            column, row = _position(start + stride, table)
            moves = column - origin[0], row - origin[1]
            along = 0 if moves[0] else 1
            span = range(origin[along], origin[along] + moves[along] * length, moves[along] or 1)
            if all(moves) or not span or along in spans or not 0 <= span[-1] < table.shape[along]:
                return None
            spans[along] = axis, span
    columns, rows = (spans[one][1] if one in spans else range(at, at + 1) for one, at in enumerate(origin))
    if view.ndim == 1:
        return Place(columns, rows, 0 in spans)
    return Place(columns, rows, all(axis == along for along, (axis, _) in spans.items()))


def _position(offset: int, table: Any) -> tuple[int, int]:
    columns, rows = table.shape
    index: int = offset // table.itemsize
    return (index // rows, index % rows) if table.flags.c_contiguous else (index % columns, index // columns)


def stretches(positions: list[int]) -> list[slice]:
    """Cut a list of positions into evenly spaced stretches, each of which a slice can express."""
    found, start = [], 0
    for end in range(2, len(positions)):
        if end - start > 1 and positions[end] - positions[end - 1] != positions[start + 1] - positions[start]:
            found.append(slice(start, end))
            start = end
    return [*found, slice(start, len(positions))] if positions else []


def as_slice(positions: range | list[int]) -> slice:
    step = positions[1] - positions[0] if len(positions) > 1 else 1
    stop = positions[-1] + (1 if step > 0 else -1)
    return slice(positions[0], stop if stop >= 0 else None, step)


class ColumnSplit:
    """A table's columns, divided between a float32 array (side 0) and a float64 one (side 1)."""

    def __init__(self, count: int, kept: frozenset[int]) -> None:
        self.columns = [column for column in range(count) if column not in kept], sorted(kept)
        self._where = {one: (side, at) for side in (0, 1) for at, one in enumerate(self.columns[side])}

    def pieces(self, place: Place) -> list[tuple[int, slice, list[int]]]:
        """Return the views that make up a place, each as (side, its columns there, and in the place)."""
        pieces = []
        for side in (0, 1):
            own = [index for index, column in enumerate(place.columns) if self._where[column][0] == side]
            there = [self._where[place.columns[index]][1] for index in own]
            pieces += [(side, as_slice(there[run]), own[run]) for run in stretches(there)]
        return pieces
