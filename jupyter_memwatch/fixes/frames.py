"""Changes pandas frames in place, by giving each a new block manager, so that every alias follows."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from jupyter_memwatch.fixes.rebinding import Rebinding
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.slots import Slot
from jupyter_memwatch.libraries.arrow import copy_arrow
from jupyter_memwatch.libraries.pandas import manager


class Piece(NamedTuple):
    """Some columns of a block."""

    values: Any
    columns: list[int] | None  # None for all


class FrameEditor:
    def __init__(self) -> None:
        self._frames: dict[Node, None] = {}
        self._affected: set[int] = set()
        self._pieces: dict[int, list[Piece]] = {}
        self._made: dict[int, Any] = {}  # frames can share a manager, a block or an index
        self._sharing: dict[tuple[int, str], Any] = {}

    def include(self, rebinding: Rebinding) -> None:
        """Mark its blocks and indexes to be copied unchanged, unless `replace` gives them new values."""
        self._frames.update(rebinding.frames)
        self._affected.update(id(part.obj) for part in rebinding.frame_parts)

    def replace(self, values: Any, pieces: list[Piece]) -> None:
        self._pieces[id(values)] = pieces

    def writes(self) -> Iterator[tuple[Slot, Any]]:
        for node in self._frames:
            old = manager(node.obj)
            if id(old) not in self._made:
                blocks = [new for block in old.blocks for new in self._blocks(block)]
                self._made[id(old)] = type(old).from_blocks(blocks, [self._axis(axis) for axis in old.axes])
            yield Slot("attribute", node.obj, "_mgr"), self._made[id(old)]
            if safe.attribute(node.obj, "_item_cache"):  # pandas 2 remembers the columns that it handed out
                yield Slot("attribute", node.obj, "_item_cache"), {}

    def _blocks(self, block: Any) -> list[Any]:
        if id(block) not in self._affected:
            return [block]
        if id(block) not in self._made:
            pieces = self._pieces.get(id(block.values))
            if pieces:
                self._made[id(block)] = [self._view(block, piece) for piece in pieces]
            else:
                self._made[id(block)] = [block.make_block_same_class(_copy_values(block.values))]
        return self._made[id(block)]  # type: ignore[no-any-return]

    def _view(self, block: Any, piece: Piece) -> Any:
        """Make a piece's block. Those that share memory share `refs`, so pandas copies before writing."""
        placement = block.mgr_locs
        if piece.columns is not None:
            placement = type(placement)(placement.as_array[piece.columns])
        key = id(block.refs), piece.values.dtype.name
        new = block.make_block_same_class(piece.values, placement, refs=self._sharing.get(key))
        self._sharing[key] = new.refs
        return new

    def _axis(self, axis: Any) -> Any:
        if id(axis) not in self._affected:
            return axis
        if id(axis) not in self._made:
            pandas = sys.modules["pandas"]
            if not isinstance(axis, pandas.MultiIndex) and hasattr(axis.array, "_pa_array"):
                self._made[id(axis)] = pandas.Index(_copy_values(axis.array), name=axis.name)
            else:
                self._made[id(axis)] = axis.copy(deep=True)
        return self._made[id(axis)]


def _copy_values(values: Any) -> Any:
    copy = values.copy()
    if hasattr(copy, "_pa_array"):  # Arrow data can't change, so pandas' copy shares it
        copy._pa_array = copy_arrow(copy._pa_array)
    return copy
