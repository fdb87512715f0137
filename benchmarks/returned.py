"""The change in resident memory from the obvious fix, from the one peer that frees, and from ours."""

from __future__ import annotations

from dataclasses import dataclass

from benchmarks.harness import Table, kernel
from benchmarks.tools import IPYEXPERIMENTS

_DATA = "X = np.random.default_rng(0).random((400_000, 100))"
_CONVERT = "X = X.astype('float32')"


@dataclass(frozen=True)
class Case:
    name: str
    cells: tuple[str, ...]
    plain: str
    ours: str


_CASES = (
    Case("Delete a 320 MB array", (_DATA,), "del X", "free X"),
    Case("The same, after a cell showed a slice of it", (_DATA, "X[:5]"), "del X", "free X"),
    Case("The same, after a call on it failed", (_DATA, "np.linalg.inv(X)"), "del X", "free X"),
    Case(
        "Delete 6,000 arrays of 64 kB among small survivors",
        ("X, kept = map(list, zip(*[(np.ones(8000), np.ones(200)) for _ in range(6000)]))",),
        "del X",
        "free X",
    ),
    Case("Convert a 320 MB array", (_DATA,), _CONVERT, "float32 X"),
    Case("The same, also held by a dict", (_DATA, "splits = {'train': X}"), _CONVERT, "float32 X"),
    Case("The same, with a view of it", (_DATA, "test = X[320_000:]"), _CONVERT, "float32 X"),
)


def measure() -> Table:
    table = Table("Change in MB", "`del` or `astype`, `gc.collect()`", "ipyexperiments", "`%memwatch`")
    for case in _CASES:
        frees = case.plain.startswith("del")
        table.add(
            case.name,
            _change("pass", case, f"{case.plain}\ngc.collect();"),
            _change(IPYEXPERIMENTS.setup, case, "del experiment") if frees else "",
            _change("%memwatch on", case, f"%memwatch {case.ours}"),
        )
    return table


def _change(setup: str, case: Case, fix: str) -> str:
    with kernel("import gc, numpy as np", setup) as running:
        for cell in case.cells:
            running.run(cell, check=False)
        running.run("pass")
        before = running.rss()
        running.run(fix)
        return f"{round((running.rss() - before) / 1e6):+}".replace("-", "−").replace("+0", "0")
