"""How close the plan's expected peak is to that of an unwatched run with all its edits."""

from __future__ import annotations

import contextlib

from benchmarks.harness import Table
from benchmarks.slim import NOTEBOOKS, OTHERS, WITHIN_REACH, folder_with_data
from tests.edits import outside
from tests.support.kernel import Kernel


def measure(names: tuple[str, ...] = (*WITHIN_REACH, *OTHERS)) -> Table:
    table = Table("Notebook", "Expected, MB", "Measured, MB", "Error")
    for name in names:
        expected, cells = planned(name)
        measured = outside.measure(cells, folder_with_data(name)).peak
        error = abs(expected / measured - 1)
        shown = table.judge(error, 0.15, "{:.0%}") if name in WITHIN_REACH else f"{error:.0%}"
        table.add(name, f"{expected / 1e6:.0f}", f"{measured / 1e6:.0f}", shown)
    return table


def planned(name: str) -> tuple[int, list[str]]:
    """Return the expected peak after one watched run, and the cells with the whole plan applied."""
    sources = {str(number): cell for number, cell in enumerate(outside.code_of(NOTEBOOKS / f"{name}.ipynb"))}
    with contextlib.closing(Kernel(folder_with_data(name))) as kernel:
        kernel.run("%memwatch on")
        for cell_id, source in sources.items():
            kernel.run(source, cell_id=cell_id)
        told = [{"cell_id": key, "source": source, "pending": False} for key, source in sources.items()]
        plan = kernel.request("plan", cells=told)["plan"]
        kernel.close(gracefully=True)  # so that its workers end too
    return plan["expected_peak"], outside.applied(plan, sources)
