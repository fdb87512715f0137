"""10,000 real cells, and a simulated week of samples in the same journal."""

from __future__ import annotations

import random
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.harness import Table, kernel, seconds
from jupyter_memwatch.recorder import curve, log, reader
from jupyter_memwatch.recorder.journal import Journal
from jupyter_memwatch.report.page import page
from tests.browser.chromium import launch

_CELLS, _STRETCH = 10_000, 1000
_DAY = 24 * 3600
_SPIKE_EVERY = 500
_LEVEL = 10**8


def measure() -> Table:
    table = Table("Figure", "Measured", "Target")
    with kernel("import numpy as np") as plain, kernel("import numpy as np", "%memwatch") as watched:
        early = _run_cells(plain, watched, _STRETCH)
        watched.run("%memwatch report early.html")
        extra_before = watched.rss() - plain.rss()
        _run_cells(plain, watched, _CELLS - 2 * _STRETCH)
        late = _run_cells(plain, watched, _STRETCH)
        extra = watched.rss() - plain.rss() - extra_before
        table.add_target("Trivial cell over unwatched, first 1,000", early, 1.25, "{:.2f}×")
        table.add_target("Trivial cell over unwatched, last 1,000", late, 1.25, "{:.2f}×")
        table.add_target(
            "Kernel's growth over unwatched, after the first 1,000", extra / 1e6, 10, "{:.1f} MB"
        )
        watched.run("%memwatch off")

        [folder] = (watched.runtime_dir / "memwatch").iterdir()
        journal = Journal(folder)
        planted = _prepend_week(journal)
        history = reader.read_journal(journal, reader.parse_cursor(""))
        size = sum(file.stat().st_size for file in folder.iterdir())
        spikes = sum(cell.ram.peak - cell.ram.start > 35e6 for cell in history.cells)
        lost = len(planted - {sample.rss for sample in history.samples}) + _CELLS // _SPIKE_EVERY - spikes
        table.add_target("Journal", size / 1e6, 50, "{:.1f} MB")
        table.add_target(f"Peaks lost, of {len(planted) + _CELLS // _SPIKE_EVERY} planted", lost, 0, "{}")

        (watched.folder / "late.html").write_text(page(history))
        first, last = _redraw_times(watched.folder / "early.html", watched.folder / "late.html")
        table.add_target(
            f"Redraw at the end ({last:.0f} ms), over that at 1,000 cells", last / first, 2, "{:.2f}×"
        )
    return table


def _run_cells(plain: Any, watched: Any, count: int) -> float:
    """The ratio of the median times."""
    cells = ["x = 1" if index % _SPIKE_EVERY else "np.ones(5_000_000).sum();" for index in range(count)]
    unwatched, ours = zip(*((seconds(plain, cell), seconds(watched, cell)) for cell in cells), strict=True)
    return float(median(ours) / median(unwatched))


def _prepend_week(journal: Journal) -> set[int]:
    """Feed the sampler's own writer a week, then the real samples. Returns the week's peaks."""
    real = curve.rows_in(log.follow(journal.samples_path).records)
    journal.samples_path.unlink()
    writer, draw, peaks = curve.CurveWriter(journal.samples_path), random.Random(0), set()
    for index, moment in enumerate(_week(real[0].t - 7 * _DAY)):
        size = _LEVEL + draw.randrange(5 * 10**6)
        if index % 10_000 == 5000:
            size += draw.randrange(10**8, 10**9)
            peaks.add(size)
        writer.add(curve.Row(moment, size))
    for row in real:
        writer.add(row)
    writer.close()
    return peaks


def _week(start: float) -> Iterator[float]:
    """Each day has two hours of cells at 20 Hz, and is idle at 1 Hz for the rest."""
    for day in range(7):
        yield from (start + day * _DAY + step / 20 for step in range(2 * 3600 * 20))
        yield from (start + day * _DAY + second for second in range(2 * 3600, _DAY))


def _redraw_times(*reports: Path) -> list[float]:
    latest = "performance.getEntriesByName('memwatch-draw').at(-1)"
    times: list[list[float]] = [[] for _ in reports]
    with launch() as browser:
        tabs = [browser.new_page() for _ in reports]
        for tab, report in zip(tabs, reports, strict=True):
            tab.goto(report.as_uri())
            tab.wait_for_function(latest)
        for width in range(700, 910, 10):
            for tab, durations in zip(tabs, times, strict=True):
                before = tab.evaluate(f"{latest}.startTime")
                tab.set_viewport_size({"width": width, "height": 800})
                tab.wait_for_function(f"{latest}?.startTime > {before}")
                durations.append(tab.evaluate(f"{latest}.duration"))
    return [median(durations) for durations in times]
