"""What overflow takes out of RAM on every public report and whole notebook, and what it costs.

Each case runs in a watched kernel three ways: plain, armed with a budget that it never reaches, and with
overflow forced on. The figures are read from outside, and include worker processes.
"""

from __future__ import annotations

import ast
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil

from benchmarks.armed import TARGET as ARMED_TARGET
from benchmarks.harness import Table, cells_of
from benchmarks.slim import NOTEBOOKS, OTHERS, WITHIN_REACH, folder_with_data
from tests.edits import outside
from tests.support.kernel import MB, Kernel, anonymous, highest_anonymous

REPORTS = Path(__file__).parent / "reports/tuned"
CASES = (*sorted(path.stem for path in REPORTS.glob("*.py") if "." not in path.stem), *WITHIN_REACH, *OTHERS)
FORCED = "%memwatch overflow 1MB"

_SETUPS = ("%memwatch on", "%memwatch overflow 90%", FORCED)
_REPEATS = 2
_NEAR_IMPORTS, _LEAST_SHARE = 150 * MB, 0.8
_MOST_ON = 1.3


class Run(NamedTuple):
    imports: int  # anonymous memory, as the next is
    peak: int
    seconds: float  # of processor time
    disk: int


def code_of(case: str) -> list[str]:
    if (report := REPORTS / f"{case}.py").exists():
        return cells_of(report)
    return list(outside.code_of(NOTEBOOKS / f"{case}.ipynb"))


@contextlib.contextmanager
def folder_for(case: str) -> Iterator[Path]:
    with TemporaryDirectory() as empty:
        yield Path(empty) if (REPORTS / f"{case}.py").exists() else folder_with_data(case)


def measure(cases: tuple[str, ...] = CASES) -> Table:
    peaks = ("Imports, MB", "Anonymous peak, MB", "Forced on, MB", "Disk, MB")
    table = Table("Case", *peaks, "Processor time, s", "Armed", "Forced on")
    totals, within = [0.0] * len(_SETUPS), 0
    for case in cases:
        plain, armed, on = runs = _in_turns(case)
        totals = [total + run.seconds for total, run in zip(totals, runs, strict=True)]
        is_within = on.peak <= max(plain.peak / 2, plain.imports + _NEAR_IMPORTS)
        within += is_within
        sizes = [f"{size / MB:.0f}" for size in (plain.imports, plain.peak, on.peak, on.disk)]
        sizes[2] += "" if is_within else " **over**"
        ratios = (f"{run.seconds / plain.seconds:.2f}×" for run in (armed, on))
        table.add(*(row := (case, *sizes, f"{plain.seconds:.1f}", *ratios)))
        print(*row, file=sys.stderr, flush=True)
    is_missed = within < _LEAST_SHARE * len(cases)
    table.missed |= is_missed
    costs = (
        table.judge(one / totals[0], most, "{:.3f}×")
        for one, most in zip(totals[1:], (ARMED_TARGET, _MOST_ON), strict=True)
    )
    table.add(
        "All",
        "",
        "",
        f"{within} of {len(cases)} within{' **missed**' * is_missed}",
        "",
        f"{totals[0]:.0f}",
        *costs,
    )
    return table


def _in_turns(case: str) -> list[Run]:
    """Return the highest sizes and the least time of each setup. Every other round goes backwards."""
    runs: dict[str, list[Run]] = {setup: [] for setup in _SETUPS}
    for repeat in range(_REPEATS):
        for setup in _SETUPS[:: -1 if repeat % 2 else 1]:
            with folder_for(case) as folder:
                runs[setup].append(_run(code_of(case), setup, folder))
    return [
        max(some, key=lambda run: run.peak)._replace(seconds=min(run.seconds for run in some))
        for some in runs.values()
    ]


def _run(cells: list[str], setup: str, folder: Path) -> Run:
    with contextlib.closing(Kernel(folder)) as kernel:
        kernel.run(_SETUPS[0])
        started = _processor_time(kernel.process)
        kernel.run(setup)
        with highest_anonymous(kernel.pid, with_children=True) as sizes:
            kernel.run(_imports_of(cells))
            imports = anonymous(kernel.pid)
            for cell in cells:
                kernel.run(cell)
        seconds = _processor_time(kernel.process) - started
        disk = kernel.eval(
            "max(one.overflow or 0 for one in get_ipython()._memwatch_session.recorder.samples())"
        )
        kernel.close(gracefully=True)  # so that its workers end too
    return Run(imports, max(sizes), seconds, disk)


def _imports_of(cells: list[str]) -> str:
    statements = (one for cell in cells for one in ast.parse(cell).body)
    return "\n".join(ast.unparse(one) for one in statements if isinstance(one, ast.Import | ast.ImportFrom))


def _processor_time(process: Any) -> float:
    total = 0.0
    for one in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += sum(one.cpu_times()[:4])  # with the children that it has waited for
    return total
