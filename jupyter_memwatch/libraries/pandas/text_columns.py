"""Estimates, from a sample, how many distinct values a frame's text columns have."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from jupyter_memwatch.heap.names import is_plain_key, label_code
from jupyter_memwatch.heap.sampling import uneven

_SAMPLE, _MAX_COLUMNS = 1024, 24
_REPEATS = 20  # times that each value occurs, on average, in a column worth making a category
_STRING_HEADER = 49


class TextColumn(NamedTuple):
    label: str  # as Python
    distinct: float
    bytes: float


def is_frame(obj: object) -> bool:
    """Exactly, since a subclass's methods are the user's code."""
    return type(obj) is getattr(sys.modules.get("pandas"), "DataFrame", None)


def text_columns(frame: Any) -> Iterator[TextColumn]:
    if not is_frame(frame) or not (rows := len(frame)):
        return
    np = sys.modules["numpy"]
    for at in sorted(islice(_text_positions(frame), _MAX_COLUMNS)):
        values, label = frame._mgr.iget_values(at), frame.columns[at]
        sample = [value for value in scattered(values) if type(value) is str]
        if not is_plain_key(label) or len(sample) < min(rows, _SAMPLE) / 10:
            continue
        size = values.nbytes
        if type(values) is np.ndarray:  # pointers, to strings that may be shared
            strings = _distinct(list(map(id, sample)), rows)
            size += strings * (_STRING_HEADER + sum(map(len, sample)) / len(sample))
        yield TextColumn(label_code(label), _distinct(sample, rows), size)


def _text_positions(frame: Any) -> Iterator[int]:
    """Go by blocks, and name only a dtype of objects: naming one of numpy's takes microseconds."""
    for block in frame._mgr.blocks:
        dtype = block.values.dtype
        if dtype.kind == "O" and str(dtype) in ("object", "str", "string"):
            yield from block.mgr_locs


def repeated_text(frame: Any) -> dict[str, int]:
    """Return what each column of repeated text would save as a category, by its label as Python."""
    repeated = [column for column in text_columns(frame) if column.distinct * _REPEATS <= len(frame)]
    return {column.label: int(max(0, column.bytes - 2 * len(frame))) for column in repeated}


def scattered(column: Any) -> list[Any]:
    return list(column.take(sys.modules["numpy"].unique(uneven(len(column), _SAMPLE))).tolist())


def is_repeated(sample: Sequence[object], rows: int) -> bool:
    return bool(sample) and _distinct(sample, rows) * _REPEATS <= rows


def _distinct(sample: Sequence[object], rows: int) -> float:
    """By the birthday problem: the fewer values there are, the more pairs of a sample are equal."""
    counts = Counter(sample).values()
    pairs = sum(count * (count - 1) // 2 for count in counts)
    if len(counts) <= len(sample) / 2:
        return len(counts)
    return max(len(counts), min(rows, len(sample) ** 2 / 2 / pairs)) if pairs >= 4 else rows
