"""`wide-int`: small integers in int64. No button: a narrow type wraps later arithmetic silently."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from jupyter_memwatch.heap.buffers import SharedBuffer, is_block
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.sampling import sample_values
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.rules.base import Claim, Rule, data_finding, while_unchanged
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.text import format_size

_TYPES = (("int8", 1, -128, 127), ("uint8", 1, 0, 255), ("int16", 2, -32768, 32767))
_NARROW = "Narrow it only if later arithmetic stays in range, since it would wrap around:"
_MAX_SAMPLED = 24  # arrays of one subject


class WideInt(Rule):
    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        seen: set[SharedBuffer] = set()
        for subject in chain.from_iterable(scan.subjects()):
            ranges = _small_ranges(scan, subject.node)
            if sum(buffer.resident for buffer in ranges if buffer not in seen) < facts.min_bytes:
                continue
            seen.update(ranges)
            least, most = min(low for low, _ in ranges.values()), max(high for _, high in ranges.values())
            dtype, width, low, high = next(row for row in _TYPES if row[2] <= least and most <= row[3])
            code = subject.node.adapter.narrow_int_code(subject.node.obj, subject.name, dtype, (low, high))
            if code is None:
                continue
            size, names = int(sum(buffer.resident for buffer in ranges)), scan.names(subject, list(ranges))
            gain = size - size * width // 8
            message = (
                f"{subject.name} holds {format_size(size)} of int64, and a sample of it runs only from "
                f"{least:,} to {most:,}. As {dtype} it would take {format_size(gain)} less."
            )
            finding = data_finding(facts, "wide-int", names, message, Remedy(_NARROW, code), gain=gain)
            yield Claim(finding, while_unchanged(facts, names), about=scan.holders(ranges))


def _small_ranges(scan: Scan, node: Node) -> dict[SharedBuffer, tuple[int, int]]:
    ranges = {}
    for buffer in scan.heap.buffers_under(node)[:_MAX_SAMPLED]:
        array = buffer.users[0]
        is_own = array.adapter.is_numpy and (array is node or (node.adapter.is_whole and is_block(array)))
        if is_own and array.adapter.dtype(array.obj) == "int64" and buffer.is_written:
            sample = sample_values(array.adapter.values(array.obj))
            low, high = int(sample.min(initial=2**15)), int(sample.max(initial=-(2**15)))
            if low <= high and low >= -(2**15) and high < 2**15:
                ranges[buffer] = low, high
    return ranges
