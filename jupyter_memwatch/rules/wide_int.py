"""`wide-int`: small integers in int64. No button: a narrow type wraps later arithmetic silently."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from jupyter_memwatch.heap.buffers import SharedBuffer, is_block
from jupyter_memwatch.heap.lines import scattered
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.sampling import sample_values
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.rules.base import Claim, Rule, data_card, of_data
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.text import format_size

_TYPES = (("int8", 1, -128, 127), ("uint8", 1, 0, 255), ("int16", 2, -32768, 32767))
_NARROW = "Narrow it only if later arithmetic stays in range, since it would wrap around:"
_MAX_SAMPLED = 24  # arrays of one subject
_MAX_COLUMNS, _ROWS = 64, 1024  # of a block whose columns are judged one by one, and their sample


class _Range(NamedTuple):
    low: int
    high: int
    size: int  # of the part of a buffer that stays within it


class WideInt(Rule):
    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        seen: set[SharedBuffer] = set()
        for subject in chain.from_iterable(scan.subjects()):
            ranges = _small_ranges(scan, subject.node)
            if sum(one.size for buffer, one in ranges.items() if buffer not in seen) < facts.min_bytes:
                continue
            seen.update(ranges)
            least, most = min(one.low for one in ranges.values()), max(one.high for one in ranges.values())
            # pandas' own downcast, which a frame's code uses, gives only signed types.
            types = _TYPES if subject.node.adapter.is_numpy else _TYPES[::2]
            dtype, width, low, high = next(row for row in types if row[2] <= least and most <= row[3])
            code = subject.node.adapter.narrow_int_code(subject.node.obj, subject.name, dtype, (low, high))
            if code is None:
                continue
            size, names = sum(one.size for one in ranges.values()), scan.names(subject, list(ranges))
            gain = size - size * width // 8
            message = (
                f"{subject.name} holds {format_size(size)} of int64, and a sample of it runs only from "
                f"{least:,} to {most:,}. As {dtype} it would take {format_size(gain)} less."
            )
            finding = data_card(facts, "wide-int", names, message, Remedy(_NARROW, code), gain=gain)
            yield of_data(facts, finding, scan.holders(ranges))


def _small_ranges(scan: Scan, node: Node) -> dict[SharedBuffer, _Range]:
    ranges = {}
    for buffer in scan.heap.buffers_under(node)[:_MAX_SAMPLED]:
        array = buffer.users[0]
        is_own = array.adapter.is_numpy and (array is node or (node.adapter.is_whole and is_block(array)))
        if is_own and array.adapter.dtype(array.obj) == "int64" and buffer.is_written:
            values = array.adapter.values(array.obj)
            # One column of IDs must not hide the small ones in its block.
            if array is not node and values.ndim == 2 and len(values) <= _MAX_COLUMNS:
                sample = values[:, scattered(values.shape[1], _ROWS)]
            else:
                sample = sample_values(values)[None]
            lows, highs = sample.min(1, initial=2**15), sample.max(1, initial=-(2**15))
            if (small := (lows <= highs) & (lows >= -(2**15)) & (highs < 2**15)).any():
                size = int(buffer.resident * small.mean())
                ranges[buffer] = _Range(int(lows[small].min()), int(highs[small].max()), size)
    return ranges
