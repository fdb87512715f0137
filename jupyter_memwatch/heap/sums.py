"""Finds the sums and means that float32 would get wrong.

numpy adds pairwise only along the axis that is contiguous in memory. Along any other it keeps a running
total, and a tall array's totals outgrow the digits that each value adds.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any

_SHORTEST = 800  # so few roundings can't add up to the fourth digit
_BLOCK = 2**17  # values


def drifting_lines(values: Any) -> Iterator[tuple[int, list[int]]]:
    """Yield the axis and the first point of each line whose sum would change in its first four digits."""
    np, shape = sys.modules["numpy"], values.shape
    axes = range(len(shape))
    fastest = min(axes, key=lambda axis: abs(values.strides[axis]) if shape[axis] > 1 else math.inf)
    for axis in axes:
        length, width = shape[axis], math.prod(shape) // shape[axis]
        if axis == fastest or length < _SHORTEST:
            continue
        narrow, exact, squares = _sums(values, axis, max(_BLOCK // width, 1))
        # A sum that cancels out, as that of a standardised feature does, has no digits of its own.
        typical = np.sqrt(length * squares)
        scale = np.where(abs(exact) < typical / 100, typical, abs(exact))
        shown = np.concatenate([scale, scale / length]).reshape(2, -1)  # as a sum, and as a mean
        units = (10.0 ** (np.floor(np.log10(shown)) - 3) * [[1], [length]]).min(0)
        for line in np.flatnonzero(abs(narrow - exact) > units / 2).tolist():
            yield axis, list(map(int, np.unravel_index(line, (*shape[:axis], 1, *shape[axis + 1 :]))))


def _sums(values: Any, axis: int, step: int) -> tuple[Any, Any, Any]:
    """Return each line's sum as numpy would make it in float32, its true sum, and the sum of its squares."""
    np, width = sys.modules["numpy"], math.prod(values.shape) // values.shape[axis]
    narrow, exact, squares = np.zeros(width, "float32"), np.zeros(width), np.zeros(width)
    for start in range(0, values.shape[axis], step):
        block = values[(*[slice(None)] * axis, slice(start, start + step))]
        block = np.moveaxis(block, axis, 0).reshape(-1, width)
        if not math.isfinite(block.sum()):
            block = np.where(np.isfinite(block), block, 0)
        rows = block.astype("float32", order="C")
        exact += np.einsum("ij->j", block)
        squares += np.einsum("ij,ij->j", block, block)
        rows[0] += narrow
        narrow = rows.sum(0)
    return narrow, exact, squares
