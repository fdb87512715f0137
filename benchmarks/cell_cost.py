"""What `x = 1` takes under each tool, against an unwatched kernel."""

from __future__ import annotations

import random
import time
from contextlib import ExitStack
from dataclasses import replace
from statistics import median

from benchmarks.harness import Table, crowd, kernel, seconds
from benchmarks.tools import NO_TOOL, OURS, OURS_WITH_WIDGET, PEERS, Tool

TARGET = 1.15
_CONTROL = replace(NO_TOOL, name="no tool again, as a control")
_TOOLS = (NO_TOOL, _CONTROL, OURS, OURS_WITH_WIDGET, *PEERS)
_NOTEBOOKS = {
    "Empty notebook": ("pass",),
    "Keras, 10,000 variables, 2 million objects": ("import keras", crowd(1)),
}
_STARTS = 6  # two kernels that run the same code differ by up to 3%, so each tool gets several
_ROUNDS, _PEER_EVERY = 300, 30  # the peers take up to a second a cell


def measure() -> Table:
    table = Table("Tool", *_NOTEBOOKS)
    columns = [_median_times(cells) for cells in _NOTEBOOKS.values()]
    for tool in _TOOLS:
        most = TARGET if tool in (OURS, OURS_WITH_WIDGET) else float("inf")
        ratios = [table.judge(times[tool] / times[NO_TOOL], most, "{:.2f}×") for times in columns]
        table.add(
            tool.name,
            *(f"{r} ({times[tool] * 1000:.1f} ms)" for r, times in zip(ratios, columns, strict=True)),
        )
    return table


def _median_times(cells: tuple[str, ...]) -> dict[Tool, float]:
    times: dict[Tool, list[float]] = {tool: [] for tool in _TOOLS}
    order = random.Random(0)
    for start in range(_STARTS):
        tools = [tool for tool in _TOOLS if tool not in PEERS or start == 0]
        with ExitStack() as stack:
            kernels = {tool: stack.enter_context(kernel(*cells, tool.setup)) for tool in tools}
            for index in range(_ROUNDS):
                due = [tool for tool in tools if tool not in PEERS or index % _PEER_EVERY == 0]
                for tool in order.sample(due, len(due)):
                    times[tool].append(seconds(kernels[tool], tool.prefix + "x = 1"))
                    time.sleep(0.003)  # so that work done after the reply isn't charged to the next tool
    return {tool: median(values) for tool, values in times.items()}
