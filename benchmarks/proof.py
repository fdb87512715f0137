"""What a confined, watched and compared run costs, against `jupyter execute`."""

from __future__ import annotations

import subprocess
import time
from pathlib import Path

from benchmarks.harness import Table
from benchmarks.slim import PROGRAMS, WITHIN_REACH, folder_with_data

_REPEATS = 2


def measure(names: tuple[str, ...] = WITHIN_REACH) -> Table:
    table = Table("Notebook", "Plain run, s", "Confined and compared, s", "Ratio")
    for name in names:
        folder, notebook = folder_with_data(name), f"{name}.ipynb"
        commands = (["jupyter-execute", notebook], ["jupyter-memwatch", "compare", notebook, notebook])
        rounds = [[_seconds_a_run(command, folder) for command in commands] for _ in range(_REPEATS)]
        plain, proved = map(min, zip(*rounds, strict=True))
        table.add(name, f"{plain:.1f}", f"{proved:.1f}", table.judge(proved / plain, 1.3, "{:.2f}×"))
    return table


def _seconds_a_run(command: list[str], folder: Path) -> float:
    """Time the whole command, and share that among the runs that it made."""
    started = time.perf_counter()
    done = subprocess.run([PROGRAMS / command[0], *command[1:]], cwd=folder, capture_output=True, check=True)
    return (time.perf_counter() - started) / max(done.stderr.count(b"  Peak "), 1)
