"""Runs cells in an unwatched kernel, and measures it and its child processes from outside."""

import contextlib
import re
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import nbformat
import psutil

from jupyter_memwatch.source import replace
from tests.support.kernel import Kernel


@dataclass
class Measured:
    peak: int
    seconds: float
    printed: str


def code_of(path):
    return [cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


def save(path, cells):
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), path)
    return path


def applied(plan, sources):
    """The cells with a plan in them, as a view applies it. `sources` maps a cell's id to its source."""
    for change in (change for edit in plan["edits"] for change in edit["changes"]):
        assert sources[change["cell_id"]] == change["old_source"]
    splices = [dict(splice) for edit in plan["edits"] for splice in edit["splices"]]
    replacements = [replace.Replacement(list(sources).index(one.pop("cell_id")), **one) for one in splices]
    return replace.applied(list(sources.values()), replacements)


def measure(cells, folder):
    with contextlib.closing(Kernel(folder)) as kernel:
        totals, done = [0], threading.Event()

        def sample():
            while not done.wait(0.05):
                totals.append(_total(kernel.process))

        sampler = threading.Thread(target=sample)
        sampler.start()
        started = time.perf_counter()
        try:
            printed = [kernel.run(cell).stdout for cell in cells]
        finally:
            done.set()
            sampler.join()
        seconds = time.perf_counter() - started
        high_water = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{kernel.pid}/status").read_text())
        kernel.close(gracefully=True)  # so that its workers end too
        return Measured(max(*totals, int(high_water[1]) << 10), seconds, "".join(printed))


def _total(process):
    total = process.memory_info().rss
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += child.memory_full_info().pss
    return total
