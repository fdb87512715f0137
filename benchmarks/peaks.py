"""How often each tool reports a short spike, within 2% or 4 MB."""

from __future__ import annotations

from statistics import median

from benchmarks.harness import Table, kernel
from benchmarks.tools import OURS, PEERS

_ROUNDS = 10
_SPIKES = {
    "400 MB spike": ("np.ones(50_000_000).sum();", 400e6),
    "40 MB spike": ("np.ones(5_000_000).sum();", 40e6),
    "200 MB with the GIL held": ("len(b'x' * 200_000_000);", 200e6),
    "400 MB of unwritten zeros": ("np.zeros(50_000_000).shape;", 0.0),
}


def measure() -> Table:
    table = Table("Tool: times right (median reading)", *_SPIKES)
    for tool in (OURS, *PEERS):
        assert tool.rise
        row = []
        with kernel("import numpy as np", tool.setup) as running:
            for cell, size in _SPIKES.values():
                rises = [tool.rise(running, running.run(tool.prefix + cell).text) for _ in range(_ROUNDS)]
                right = sum(abs(rise - size) <= max(0.02 * size, 4e6) for rise in rises)
                table.missed |= tool is OURS and right < _ROUNDS
                row.append(f"{right} of {_ROUNDS} ({median(rises) / 1e6:.0f} MB)")
        table.add(tool.name, *row)
    return table
