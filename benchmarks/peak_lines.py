"""How often a spike inside a function is charged to the right line, beside memray."""

from __future__ import annotations

from textwrap import dedent, indent
from typing import Any

from benchmarks.harness import Table, kernel
from tests.peaks.attach import ATTACH, peak_of

TARGET = 0.95
_ROUNDS = 10
_MARK = "# here"
_SETUP = """
    import sys, time, numpy as np, pandas as pd, torch
    sys.path.insert(0, "")
    import helpers
    left = pd.DataFrame({"key": np.arange(10_000) % 50, "a": 1.0})
    right = pd.DataFrame({"key": np.arange(10_000) % 50, "b": 2.0})
    def busy(seconds=0.03):
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            pass
"""
_MODULE = f"""
import numpy as np
def load():
    total = np.ones(25_000_000).sum()  {_MARK}
    return total
"""
# Each runs in a function, between two busy lines. memray's line is the deepest in the user's code too.
_SPIKES = {
    "numpy, 100 MB": "total = np.ones(12_500_000).sum()  # here",
    "numpy, 400 MB": "total = np.ones(50_000_000).sum()  # here",
    "numpy, 100 MB, after a quiet second": "busy(1)\ntotal = np.ones(12_500_000).sum()  # here",
    "a numpy operator": "a = np.ones(15_000_000, 'uint8')\nb = a / 255  # here\ndel a, b",
    "after a spike that was freed": "a = np.ones(20_000_000)\ndel a\nb = np.ones(30_000_000)  # here\ndel b",
    "a result that is kept": "made = np.ones(20_000_000)  # here",
    "a result that is kept in a dictionary": "kept = {}\nkept['x'] = np.ones(20_000_000)  # here",
    "a pandas merge": "rows = len(left.merge(right, on='key'))  # here",
    "torch": "x = torch.ones(7000, 8)\ntotal = (x @ x.T).sum()  # here",
    "a call that holds the GIL": "numbers = list(range(3_000_000))  # here\ndel numbers",
    "an operator that holds the GIL": "n = 150_000_000\nblob = b'x' * n  # here\ndel blob",
    "a list that grows": """
        rows = []
        for i in range(500_000):
            rows.append({"id": i, "name": str(i)})  # here
        del rows
    """,
    "a loop with a slower line": """
        parts = []
        for i in range(120):
            parts.append(np.ones(125_000))  # here
            time.sleep(0.003)
        del parts
    """,
    "a nested function": "def inner():\n    return np.ones(20_000_000).sum()  # here\ninner()",
    "a comprehension": "parts = [np.ones(500_000) for _ in range(40)]  # here\ndel parts",
    "a module of the user's": "helpers.load()",
}


def measure() -> Table:
    table = Table("Spike", "Right line", "Right, but called near", "Wrong, and not called near", "memray")
    totals = [0, 0, 0, 0]
    with kernel() as ours, kernel() as peer:
        for running in (ours, peer):
            (running.folder / "helpers.py").write_text(_MODULE)
            running.run(_SETUP)
        ours.run(ATTACH)
        for name, body in _SPIKES.items():
            cell = f"def work():\n    busy()\n{indent(dedent(body).strip(), '    ')}\n    busy()"
            ours.run(cell)
            peer.run(cell)
            peaks = [peak_of(ours, "work()") or {"source": "", "uncertain": False} for _ in range(_ROUNDS)]
            outcomes = [(_MARK in peak["source"], peak["uncertain"]) for peak in peaks]
            counts = [
                sum(is_right for is_right, _ in outcomes),
                outcomes.count((True, True)),
                outcomes.count((False, False)),
                sum(_MARK in _memrays_line(peer) for _ in range(_ROUNDS)),
            ]
            totals = [total + count for total, count in zip(totals, counts, strict=True)]
            table.add(name, *(f"{count} of {_ROUNDS}" for count in counts))
    shares = [total / (_ROUNDS * len(_SPIKES)) for total in totals]
    table.missed = shares[0] < TARGET
    verdict = f"{shares[0]:.0%} (target {TARGET:.0%})" + (" **missed**" if table.missed else "")
    table.add("All", verdict, *(f"{share:.0%}" for share in shares[1:]))
    return table


def _memrays_line(running: Any) -> str:
    """The user's line that held most at memray's high-water mark."""
    running.run("""
        import collections, linecache, memray
        with memray.Tracker(destination=memray.FileDestination("spike.bin", overwrite=True)):
            work()
        held = collections.Counter()
        capture = memray.FileReader("spike.bin")
        for record in capture.get_high_watermark_allocation_records(merge_threads=False):
            for _, file, line in record.stack_trace():
                if "ipykernel_" in file or file.endswith("helpers.py"):
                    held[linecache.getline(file, line)] += record.size
                    break
    """)
    return str(running.eval("held.most_common(1)[0][0]"))
