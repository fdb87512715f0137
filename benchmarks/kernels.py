"""What the Kernels tab costs the Jupyter server, with 50 idle kernels."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.harness import Table
from tests.browser.server import Server

KERNELS, WATCHED, TARGET = 50, 10, 1.0  # the target is a percentage of one core
_PAUSE, _POLLS = 3, 20  # as the tab asks


def measure() -> Table:
    table = Table("The tab is", "Kernels listed", "The server's share of a core", "Of that, the tab's")
    with TemporaryDirectory() as folder, Server(folder, heartbeat=3) as server:  # Jupyter's default
        for number in range(KERNELS):
            # The startup file of the profile runs as each kernel starts.
            _watch_from_the_start(server, number < WATCHED)
            server.api("kernels", "POST")
            time.sleep(1.2)
        time.sleep(10)
        process = psutil.Process(server.process.pid)
        listed = server.api("", url="memwatch/kernels")["kernels"]
        closed = _share(process, lambda: None)
        opened = _share(process, lambda: server.api("", url="memwatch/kernels"))
    count = f"{len(listed)}, {sum(one['is_watched'] for one in listed)} of them watched"
    table.add("closed", "", f"{closed:.2f}%", "")
    table.add("open", count, f"{opened:.2f}%", table.judge(opened - closed, TARGET, "{:.2f}%"))
    return table


def _watch_from_the_start(server: Server, watch: bool) -> None:
    startup = Path(server.env["IPYTHONDIR"], "profile_default", "startup", "90-watch.ipy")
    startup.parent.mkdir(parents=True, exist_ok=True)
    startup.write_text("%load_ext jupyter_memwatch\n%memwatch on" * watch)


def _share(process: psutil.Process, poll: Callable[[], object]) -> float:
    began, before = time.monotonic(), sum(process.cpu_times()[:2])
    for _ in range(_POLLS):
        poll()
        time.sleep(_PAUSE)
    return 100 * (sum(process.cpu_times()[:2]) - before) / (time.monotonic() - began)
