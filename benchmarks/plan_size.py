"""The processor time of a plan for 300 cells, against one for 30."""

from __future__ import annotations

from statistics import median

from benchmarks.harness import Table, kernel

TARGET = 15
_PROCESSOR_TIME = "__import__('time').process_time()"
_NOTEBOOKS = {
    "Every third cell makes an array from the last": lambda n: (
        f"v{n} = np.sqrt(v{n - 3} + 1) / 2\nprint(v{n}.mean())"
        if n % 3 == 0
        else f"s{n} = v{n - n % 3}[:9].sum()\nt{n} = s{n} * 2\nprint(s{n}, t{n})"
    ),
    "One array, then one-line cells": lambda n: f"a{n} = {n}",
}


def measure() -> Table:
    table = Table("Notebook", "30 cells", "300 cells", "Ratio")
    for name, cell in _NOTEBOOKS.items():
        first = "import numpy as np\nv0 = np.random.rand(1_100_000)"
        short, long = (_seconds([first, *map(cell, range(1, count))]) for count in (30, 300))
        table.add(
            name,
            f"{short * 1000:.0f} ms",
            f"{long * 1000:.0f} ms",
            table.judge(long / short, TARGET, "{:.1f}×"),
        )
    return table


def _seconds(cells: list[str]) -> float:
    told = [{"cell_id": str(number), "source": cell, "pending": False} for number, cell in enumerate(cells)]
    with kernel("%memwatch on") as running:
        for cell in told:
            running.run(cell["source"], cell_id=cell["cell_id"])
        times = []
        for _ in range(5):
            start = running.eval(_PROCESSOR_TIME)
            assert running.request("plan", cells=told)["plan"]["cells"]
            times.append(running.eval(_PROCESSOR_TIME) - start)
    return float(median(times))
