"""Reads the values of arrays and frames, to see which narrower types would hold them."""

from __future__ import annotations

import sys
from typing import Any

from jupyter_memwatch import privacy
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.nodes import Deadline
from jupyter_memwatch.heap.precision import PrecisionCheck
from jupyter_memwatch.libraries.pandas.text_columns import is_repeated, scattered
from jupyter_memwatch.model import FLOAT64, INT64, TEXT, Column

_PARTS = {FLOAT64: FLOAT64, INT64: INT64, "object": TEXT, "str": TEXT}  # by dtype
_MAX_COLUMNS = 2000
_SAMPLE = 2000  # values of an array
_ROWS = 256  # sampled, to see whether floats are whole numbers


class ValueReader:
    """A column that there is no time to read keeps its type."""

    def __init__(self, seconds: float, *, in_full: bool) -> None:
        """Judge floats by a sample, unless `in_full`."""
        self._deadline = Deadline(seconds)
        self._precision = PrecisionCheck({}, seconds / 2 if in_full else 0)

    def needs_float64(self, array: Any) -> bool:
        return _may_hold_keys(array) or bool(self._precision.array(array).failed)

    def columns(self, frame: Any) -> tuple[Column, ...]:
        """Describe the columns of a frame, which must be of pandas' own class."""
        names = frame.columns.tolist() if len(frame) and frame.shape[1] <= _MAX_COLUMNS else []
        if not names or not all(type(name) is str for name in names) or len(set(names)) < len(names):
            return ()
        for name in names:
            privacy.learn_label(name)
        found = {}
        for block in safe.attribute(frame, "_mgr").blocks:
            values = block.values
            is_known = safe.package_of(type(values)) in ("numpy", "pandas")
            if is_known and (part := _PARTS.get(str(values.dtype))):
                narrower = {} if self._deadline.passed or part == INT64 else self._narrower(values, part)
                for index, position in enumerate(block.mgr_locs):
                    found[position] = Column(names[position], part, narrower.get(index))
        return tuple(found[position] for position in sorted(found))

    def _narrower(self, values: Any, part: str) -> dict[int, str]:
        """Return the narrower types, by each column's place in one of a frame's blocks."""
        if part == FLOAT64:
            verdict = self._precision.columns(values.T)
            judged = () if verdict.skipped_columns else range(len(values))
            passed = (index for index in judged if index not in verdict.failed)
            return {index: "float32" for index in passed if not _is_whole(_rows(values[index]))}
        columns = enumerate(values if values.ndim == 2 else [values])
        return {index: "category" for index, one in columns if not self._deadline.passed and _repeats(one)}


def _rows(values: Any) -> Any:
    return values[:: max(1, len(values) // _ROWS)]


def _is_whole(sample: Any) -> bool:
    """Tell whether floats are all whole or missing. Other data may then be keys, too large for float32."""
    np = sys.modules["numpy"]
    known = sample[np.isfinite(sample)]
    is_indicator = known.size > 0 and (known.min(), known.max()) == (0, 1)
    return bool((known == np.rint(known)).all()) and not is_indicator


def _may_hold_keys(array: Any) -> bool:
    """Tell whether an array holds only whole numbers, or has a column of distinct ones."""
    np = sys.modules["numpy"]
    if not array.size or _is_whole(array.flat[:: (array.size // _SAMPLE) | 1]):
        return True
    if array.ndim != 2 or array.shape[1] > _MAX_COLUMNS:
        return False
    rows = _rows(array)
    whole = np.flatnonzero((rows == np.rint(rows)).all(axis=0))
    return any(2 * len(set(rows[:, column].tolist())) > len(rows) for column in whole)


def _repeats(column: Any) -> bool:
    sample = scattered(column)
    items = [item for item in sample if type(item) is not float and item is not None]  # without the missing
    return all(type(item) is str for item in items) and is_repeated(items, len(column))
