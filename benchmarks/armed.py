"""What overflow costs while it is armed and under its budget, on work that does little but allocate.

Whole notebooks vary by far more than the target, so this times short cells in many pairs of runs.
"""

from __future__ import annotations

from statistics import median
from typing import Any

from benchmarks.harness import Table, kernel

TARGET = 1.02

_KERNELS, _PAIRS = 3, 20  # each process has its own luck with addresses
_SETUP = "import time, numpy as np, pandas as pd\nsmall, large = np.ones(250_000), np.ones(5_000_000)"
_WORK = {
    "Small blocks from malloc": "for _ in range(1_000_000): bytes(600)",
    "Python objects": "len([str(i) for i in range(1_000_000)])",
    "Temporaries of 2 MB": "for _ in range(500): small * 2 + small",
    "Temporaries of 40 MB": "for _ in range(15): large * 2 + large",
    "A pandas group-by and merge": "table = pd.DataFrame({'key': np.arange(1_000_000) % 999, 'x': 1.0})\n"
    "len(table.merge(table.groupby('key').sum(), on='key'))",
}


def measure() -> Table:
    ratios: dict[str, list[float]] = {name: [] for name in _WORK}
    for _ in range(_KERNELS):
        with kernel(_SETUP, "%memwatch on") as plain, kernel(_SETUP, "%memwatch overflow 90%") as armed:
            for name, work in _WORK.items():
                for pair in range(_PAIRS):
                    order = (plain, armed) if pair % 2 else (armed, plain)
                    seconds = {one: _processor_time(one, work) for one in order}
                    ratios[name].append(seconds[armed] / seconds[plain])
    table = Table("Work", "Armed over watched", "Target")
    for name, measured in ratios.items():
        table.add_target(name, median(measured), TARGET, "{:.3f}×")
    return table


def _processor_time(running: Any, work: str) -> float:
    """Count every thread of the kernel, and so the library's own."""
    cell = f"began = time.process_time()\n{work}\nprint(time.process_time() - began)"
    return float(running.run(cell).stdout)
