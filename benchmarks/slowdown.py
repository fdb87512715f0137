"""Long cells, with the widget showing and with nothing watching, by turns in one kernel."""

from __future__ import annotations

import random
import time
from statistics import median

from benchmarks.harness import Table, kernel, seconds

TARGET = 1.02
_PAIRS = 30
_MODEL = """
    import keras, numpy as np
    X = np.random.default_rng(0).random((40_000, 200), dtype="float32")
    model = keras.Sequential([keras.Input((200,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse")
"""
_WORK = {
    "`model.fit`, 3 epochs": (_MODEL, "model.fit(X, X[:, 0], batch_size=64, epochs=3, verbose=0);"),
    "A pure Python loop": ("def count():\n    for i in range(50_000_000):\n        i % 7", "count()"),
}


def measure() -> Table:
    table = Table("Work", "Unwatched", "Watched, median ratio", "95% interval")
    for name, (setup, work) in _WORK.items():
        pairs = _time_pairs(setup, work)
        ratios = [watched / plain for plain, watched in pairs]
        draw = random.Random(0)
        medians = sorted(median(draw.choices(ratios, k=len(ratios))) for _ in range(1000))
        table.add(
            name,
            f"{median(plain for plain, _ in pairs):.2f} s",
            table.judge(median(ratios), TARGET, "{:.3f}×"),
            f"{medians[25]:.3f} to {medians[-26]:.3f}",
        )
    return table


def _time_pairs(setup: str, work: str) -> list[tuple[float, float]]:
    pairs = []
    with kernel(setup, work) as running:
        for index in range(_PAIRS):
            times = {}
            for switch in ("%memwatch off", "%memwatch")[:: 1 if index % 2 else -1]:
                running.run(switch)
                time.sleep(0.5)  # the sampler's own start is measured apart
                times[switch] = seconds(running, work)
            pairs.append((times["%memwatch off"], times["%memwatch"]))
    return pairs
