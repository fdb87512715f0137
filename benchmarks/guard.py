"""What the guard costs, judged by the targets for watching."""

from __future__ import annotations

import random
import time
from contextlib import ExitStack
from statistics import median

from benchmarks import cell_cost, slowdown
from benchmarks.footprint import WINDOW_SECONDS, core_share
from benchmarks.harness import Table, kernel, seconds

_GUARD = "%memwatch guard"
_SETUPS = ("pass", "%memwatch on", _GUARD)
_CELLS = 600
_PAIRS = 40
_CHURN = "import numpy as np\ndef churn():\n    for _ in range(100):\n        np.ones(5_000_000)"


def measure() -> Table:
    table = Table("Figure", "Measured", "Target")
    plain, watched, guarded = _short_cells()
    table.add_target("`x = 1`, watched over unwatched", watched / plain, cell_cost.TARGET, "{:.2f}×")
    table.add_target("`x = 1`, guarded over unwatched", guarded / plain, cell_cost.TARGET, "{:.2f}×")
    table.add_target(
        "A loop of allocations, guarded over unwatched", _long_cell(), slowdown.TARGET, "{:.3f}×"
    )
    with kernel(_GUARD, "import time\ntime.sleep(2)") as running:
        [sampler] = running.samplers()
        request = running.send(f"time.sleep({WINDOW_SECONDS})")
        table.add_target("Sampler: of a core, in a guarded cell", core_share(sampler), 0.02, "{:.2%}")
        running.wait(request)
        time.sleep(3)
        table.add_target("Sampler: of a core, idle", core_share(sampler), 0.002, "{:.2%}")
    return table


def _short_cells() -> list[float]:
    times: dict[str, list[float]] = {setup: [] for setup in _SETUPS}
    order = random.Random(0)
    with ExitStack() as stack:
        kernels = {setup: stack.enter_context(kernel(setup)) for setup in _SETUPS}
        for _ in range(_CELLS):
            for setup in order.sample(_SETUPS, len(_SETUPS)):
                times[setup].append(seconds(kernels[setup], "x = 1"))
                time.sleep(0.003)  # so that work done after the reply isn't charged to the next kernel
    return [median(values) for values in times.values()]


def _long_cell() -> float:
    ratios = []
    with kernel(_CHURN, "churn()") as running:
        for index in range(_PAIRS):
            times = {}
            for setup in (_GUARD, "%memwatch off") if index % 2 else ("%memwatch off", _GUARD):
                running.run(setup)
                time.sleep(0.3)  # the sampler's own start is measured apart
                times[setup] = seconds(running, "churn()")
            ratios.append(times[_GUARD] / times["%memwatch off"])
    return median(ratios)
