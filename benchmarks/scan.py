"""The scan after a cell that moved memory or touched a frame, and the one on demand."""

from __future__ import annotations

from statistics import median

from benchmarks.harness import SESSION, Table, crowd, kernel

_ROUNDS = 21
_WIDE_FRAME = "import numpy as np, pandas as pd\ndf = pd.DataFrame(np.ones((250, 10_000)))"
_NAMESPACES = {  # each with what a cell does besides making an array
    "10,000 variables, 2 million objects": (crowd(1), ""),
    "100,000 variables, 20 million objects": (crowd(10), ""),
    "A frame of 10,000 columns, which each cell reads": (_WIDE_FRAME, "; rows = len(df)"),
}
_STOPWATCH = f"""
    import time
    def timed(step, spent):
        def call(*arguments, **options):
            start = time.perf_counter()
            try:
                return step(*arguments, **options)
            finally:
                spent.append(time.perf_counter() - start)
        return call
    advisor, spent = {SESSION}.advisor, {{"end_cell": [], "rescan": []}}
    for name in spent:
        setattr(advisor, name, timed(getattr(advisor, name), spent[name]))
"""


def measure() -> Table:
    table = Table("Namespace", "After a cell, median", "Slowest", "Found the new array", "On demand, slowest")
    for name, (setup, touch) in _NAMESPACES.items():
        with kernel(setup, "%memwatch on", _STOPWATCH) as watched:
            found = 0
            for index in range(_ROUNDS):
                watched.run(f"X{index} = np.ones(3_000_000){touch}")
                found += watched.eval(f"any('X{index}' in f.names for f in advisor.findings.open)")
            after_cell = [value * 1000 for value in watched.eval("spent['end_cell']")[-_ROUNDS:]]
            for _ in range(5):
                watched.run("%memwatch vars")
            table.missed |= found < _ROUNDS
            table.add(
                name,
                table.judge(median(after_cell), 25, "{:.1f} ms"),
                table.judge(max(after_cell), 25, "{:.1f} ms"),
                f"{found} of {_ROUNDS}",
                table.judge(max(watched.eval("spent['rescan']")) * 1000, 1000, "{:.0f} ms"),
            )
    return table
