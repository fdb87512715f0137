"""How close the plan's expected peak is to that of an unwatched run with all its edits."""

from __future__ import annotations

import contextlib
from typing import Any

from benchmarks.harness import Table
from benchmarks.slim import NOTEBOOKS, OTHERS, WITHIN_REACH, folder_with_data
from tests.edits import outside
from tests.support.kernel import Kernel


def measure(names: tuple[str, ...] = (*WITHIN_REACH, *OTHERS)) -> Table:
    table = Table("Notebook", "Expected, MB", "Measured, MB", "Error")
    for name in names:
        plan, cells = planned(name)
        measured = outside.measure(cells, folder_with_data(name)).peak
        error, ends = error_of(plan, measured), dict.fromkeys(_range(plan))
        shown = table.judge(error, 0.15, "{:.0%}") if name in WITHIN_REACH else f"{error:.0%}"
        table.add(name, " to ".join(f"{end / 1e6:.0f}" for end in ends), f"{measured / 1e6:.0f}", shown)
    return table


def error_of(plan: dict[str, Any], measured: int) -> float:
    """Return how far the measured peak is from the nearest that the plan expects."""
    low, high = _range(plan)
    return abs(min(max(measured, low), high) / measured - 1)


def _range(plan: dict[str, Any]) -> tuple[int, int]:
    return plan["expected_peak"], plan["expected_peak"] + plan["may_stay"]


def planned(name: str) -> tuple[dict[str, Any], list[str]]:
    """Return the plan after one watched run, and the cells with the whole plan applied."""
    sources = {str(number): cell for number, cell in enumerate(outside.code_of(NOTEBOOKS / f"{name}.ipynb"))}
    with contextlib.closing(Kernel(folder_with_data(name))) as kernel:
        kernel.run("%memwatch on")
        for cell_id, source in sources.items():
            kernel.run(source, cell_id=cell_id)
        told = [{"cell_id": key, "source": source, "pending": False} for key, source in sources.items()]
        plan = kernel.request("plan", cells=told)["plan"]
        kernel.close(gracefully=True)  # so that its workers end too
    return plan, outside.applied(plan, sources)
