"""Each tool that is compared: how to turn it on, and how to read a cell's peak from it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_MIB = 2**20


@dataclass(frozen=True)
class Tool:
    name: str
    setup: str
    prefix: str = ""  # what each cell must start with
    rise: Callable[[Any, str], float] | None = None  # bytes over the start, from the kernel and the output


def _our_rise(kernel: Any, _output: str) -> float:
    ram = kernel.last_cell()["ram"]
    return float(ram["peak"] - ram["start"])


def _printed(pattern: str) -> Callable[[Any, str], float]:
    """The sum of the pattern's groups, which are MiB."""

    def rise(_kernel: Any, output: str) -> float:
        match = re.search(pattern, output, re.DOTALL)
        assert match, output
        return sum(float(figure.replace(",", "")) for figure in match.groups()) * _MIB

    return rise


def _memray_rise(kernel: Any, _output: str) -> float:
    newest = max(kernel.folder.glob("memray-results/*/*.html"), key=lambda path: path.stat().st_mtime)
    match = re.search(r"Peak memory usage: ([\d.]+) (\w+)", newest.read_text())
    assert match
    return float(match[1]) * {"Bytes": 1.0, "kB": 1e3, "MB": 1e6, "GB": 1e9}[match[2]]


NO_TOOL = Tool("no tool", "pass")
OURS = Tool("`%memwatch on`", "%memwatch on", rise=_our_rise)
OURS_WITH_WIDGET = Tool("`%memwatch`, widget showing", "%memwatch")
IPYEXPERIMENTS = Tool(
    "ipyexperiments",
    "import ipyexperiments\nexperiment = ipyexperiments.IPyExperimentsCPU()",
    rise=_printed(r"CPU: +(-?[\d,]+) +([\d,]+)"),
)
PEERS = (
    Tool(
        "memory-profiler, `%%memit`", "%load_ext memory_profiler", "%%memit\n", _printed(r"increment: (\S+)")
    ),
    Tool(
        "ipython-memory-usage",
        "%load_ext ipython_memory_usage\n%imu_start",
        rise=_printed(r"used (\S+) MiB.*peaked (\S+) MiB"),
    ),
    IPYEXPERIMENTS,
    Tool("memray, `%%memray_flamegraph`", "%load_ext memray", "%%memray_flamegraph\n", _memray_rise),
)
