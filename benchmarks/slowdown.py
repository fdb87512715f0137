"""Long cells, with the widget showing and with nothing watching."""

from __future__ import annotations

import os
import random
import time
from contextlib import suppress
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import psutil

from benchmarks.harness import Table, kernel, seconds
from tests.support.main_job import show_widget, tell

TARGET = 1.02
_PAIRS = 24
_ROUNDS = 16
_LATE = 0.05  # seconds; a watched kernel soon falls behind its neighbour, which must cost nothing in itself
_WARM_BYTES = 4 * 10**9  # more than both kernels need
_MODEL = """
    import keras, numpy as np
    X = np.random.default_rng(0).random((40_000, 200), dtype="float32")
    model = keras.Sequential([keras.Input((200,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse")
"""
_FRAMES = """
    import numpy as np, pandas as pd
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"key": rng.integers(0, 1000, 3_000_000), **{c: rng.random(3_000_000) for c in "abcd"}})
    rates = pd.DataFrame({"key": np.arange(1000), "rate": rng.random(1000)})
    def summarise():
        for _ in range(5):
            joined = df[df.a > 0.1].merge(rates, on="key")
            joined = joined.assign(e=joined.b * joined.rate, f=joined.c / joined.d)
            pd.concat([joined, joined]).groupby("key").mean()
"""
_WORK = {  # each with its target
    "`model.fit`, 2 epochs": (_MODEL, "model.fit(X, X[:, 0], batch_size=64, epochs=2, verbose=0);", 1.03),
    "A pure Python loop": ("def count():\n    for i in range(40_000_000):\n        i % 7", "count()", TARGET),
    "pandas: filter, merge, concat, group": (_FRAMES, "summarise()", 1.04),
}
_PROCESSOR_TIME = "__import__('time').process_time()"


def measure() -> Table:
    table = Table("Work", "Measured as", "Watched over unwatched", "95% interval")
    for name, (setup, work, target) in _WORK.items():
        with kernel(setup, work) as one, kernel(setup, work) as other:
            ratios = _by_turns(one, work)
            low, high = _interval(ratios)
            # Too noisy to judge by its median, but it would show a wait that takes no processor time.
            interval = table.judge(low, target, f"{{:.3f}} to {high:.3f}")
            table.add(name, "wall time, by turns", f"{median(ratios):.3f}×", interval)
            for label, watch, delay in (
                ("processor time, side by side", True, 0),
                (f"the same, unwatched and {_LATE} s late, as a control", False, _LATE),
            ):
                ratios = [_side_by_side(one, other, work, watch, delay) for _ in range(_ROUNDS)]
                figure = table.judge(median(ratios), target, "{:.3f}×")
                table.add("", label, figure, "{:.3f} to {:.3f}".format(*_interval(ratios)))
    return table


def _by_turns(running: Any, work: str) -> list[float]:
    ratios = []
    for index in range(_PAIRS):
        times = {}
        for watch in (True, False) if index % 2 else (False, True):
            _set_watching(running, watch)
            times[watch] = seconds(running, work)
        ratios.append(times[True] / times[False])
    return ratios


def _side_by_side(one: Any, other: Any, work: str, watch: bool, delay: float = 0.0) -> float:
    """Two kernels that share a core see the same drift in its speed. Swapping them cancels their own."""
    ratios = []
    for ours, plain in ((one, other), (other, one)):
        plain.run("%memwatch off")
        _set_watching(ours, watch)
        ours_time, plain_time = _processor_times([ours, plain], work, delay)
        ratios.append(ours_time / plain_time)
    return geometric_mean(ratios)


def _processor_times(kernels: list[Any], work: str, delay: float = 0.0) -> list[float]:
    """The first kernel starts `delay` seconds after the second."""
    _warm_free_memory()
    cores = os.sched_getaffinity(0)
    _pin(kernels, {max(cores)})
    starts = [running.eval(_PROCESSOR_TIME) for running in kernels]
    leader, follower = kernels[::-1] if delay else kernels
    first = leader.send(work)
    time.sleep(delay)
    second = follower.send(work)
    leader.wait(first)
    follower.wait(second)
    ends = [running.eval(_PROCESSOR_TIME) for running in kernels]
    _pin(kernels, cores)
    return [end - start for start, end in zip(starts, ends, strict=True)]


def _warm_free_memory() -> None:
    """Touch free pages. A virtual machine returns them to its host, which slows the later kernel."""
    np.ones(min(_WARM_BYTES, psutil.virtual_memory().available // 2), "uint8")


def _pin(kernels: list[Any], cores: set[int]) -> None:
    for thread in (thread for running in kernels for thread in running.process.threads()):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)


def _set_watching(running: Any, watch: bool) -> None:
    """It starts either way: that rearranges the heap, which alone moves a loop's speed by a few percent."""
    tell(running, show_widget(running), {"type": "hello"})  # as the view does once it is drawn
    if not watch:
        running.run("%memwatch off")
    time.sleep(0.5)  # the sampler's own start is measured apart


def _interval(ratios: list[float]) -> tuple[float, float]:
    """Of the median, by bootstrap."""
    draw = random.Random(0)
    medians = sorted(median(draw.choices(ratios, k=len(ratios))) for _ in range(1000))
    return medians[25], medians[-26]
