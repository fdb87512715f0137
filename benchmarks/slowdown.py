"""Long cells, with the widget showing and with nothing watching, by turns in one kernel."""

from __future__ import annotations

import random
import time
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.harness import Table, kernel, seconds
from tests.support.main_job import show_widget, tell

TARGET = 1.02
_PAIRS = 24
_MODEL = """
    import keras, numpy as np
    X = np.random.default_rng(0).random((40_000, 200), dtype="float32")
    model = keras.Sequential([keras.Input((200,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse")
"""
_WORK = {
    "`model.fit`, 2 epochs": (_MODEL, "model.fit(X, X[:, 0], batch_size=64, epochs=2, verbose=0);"),
    "A pure Python loop": ("def count():\n    for i in range(40_000_000):\n        i % 7", "count()"),
}
_TICKER = "next(t.native_id for t in __import__('threading').enumerate() if t.name == 'memwatch-ticker')"


def measure() -> Table:
    table = Table("Work", "Unwatched", "Watched, median ratio", "95% interval", "Our thread was running")
    for name, (setup, work) in _WORK.items():
        plain, watched = [], []
        with kernel(setup, work) as running:
            for index in range(2 * _PAIRS):
                if index % 4 in (0, 3):  # each goes first in half of the pairs
                    running.run("%memwatch off")
                    time.sleep(0.5)
                    plain.append(seconds(running, work))
                else:
                    watched.append(_watched(running, work))
        ratios = [ours / theirs for (ours, _), theirs in zip(watched, plain, strict=True)]
        draw = random.Random(0)
        medians = sorted(median(draw.choices(ratios, k=len(ratios))) for _ in range(1000))
        table.add(
            name,
            f"{median(plain):.2f} s",
            table.judge(median(ratios), TARGET, "{:.3f}×"),
            f"{medians[25]:.3f} to {medians[-26]:.3f}",
            f"{median(busy / wall for wall, busy in watched):.1%} of the time",
        )
    return table


def _watched(running: Any, work: str) -> tuple[float, float]:
    """The seconds that it took, and those in which our thread ran, and so may have held the GIL."""
    tell(running, show_widget(running), {"type": "hello"})  # as the view does once it is drawn
    schedule = Path(f"/proc/{running.pid}/task/{running.eval(_TICKER)}/schedstat")
    time.sleep(0.5)  # the sampler's own start is measured apart
    before = int(schedule.read_text().split()[0])
    return seconds(running, work), (int(schedule.read_text().split()[0]) - before) / 1e9
