"""`sparse`: a matrix that is nearly all zeros. No button: a sparse one behaves differently."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from jupyter_memwatch.heap.sampling import sample_values
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.rules.base import Claim, Rule, data_card, of_data
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.text import format_size

_EMPTY_SHARE = 0.95
_BYTES_AN_INDEX = 4


class MostlyZeros(Rule):
    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        for name, node, _ in chain.from_iterable(scan.subjects()):
            values = node.adapter.values(node.obj) if node.adapter.is_numpy else None
            if values is None or values.ndim != 2 or values.dtype.kind not in "fiub" or not values.size:
                continue
            buffers, share = scan.heap.buffers_under(node), float((sample_values(values) == 0).mean())
            size = min(values.nbytes, sum(buffer.resident for buffer in buffers))
            gain = int(size - (1 - share) * values.size * (values.itemsize + _BYTES_AN_INDEX))
            # All zeros is an array that waits to be filled.
            if not _EMPTY_SHARE <= share < 1 or gain < 4 * facts.min_bytes:
                continue
            text = "If what reads it takes sparse input, as most of scikit-learn does:"
            remedy = Remedy(text, f"import scipy.sparse\n\n{name} = scipy.sparse.csr_array({name})")
            message = (
                f"{name}, {format_size(size)}, is about {min(share, 0.99):.0%} zeros. "
                f"As a sparse matrix it would take about {format_size(gain)} less."
            )
            finding = data_card(facts, "sparse", [name], message, remedy, gain=gain)
            yield of_data(facts, finding, scan.holders(buffers), covers=[name])
