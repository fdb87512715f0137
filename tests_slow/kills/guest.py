"""Runs inside the emulated machine. Prints a line of JSON for each kernel, for test_kills.py to judge."""

import os
import sys
from contextlib import closing
from pathlib import Path

from jupyter_memwatch import codec
from jupyter_memwatch.recorder.crash import last_crash
from jupyter_memwatch.report.crash import crash_card
from tests.support.kernel import MB, Kernel, wait_until
from tests.support.machine import report

SCOPES = ("cgroup", "group", "machine")  # a limit; one that kills the sampler too; no limit
GROUP_LIMIT = 500 * MB
PATIENCE = 900  # seconds; emulation is slow, and a full machine thrashes before it kills
SETUP = """import numpy as np
earlier = np.arange(1_000_000)
def load():
    parts = []
    while True:
        parts.append(np.ones(1_000_000))"""
# Each asks for more than the machine has left, but less than it has in all, which Linux would refuse.
WORK = {
    "loop": "step = 1\nload()",
    "numpy": "step = 2\nX = np.ones(110_000_000)",
    "pandas": "import pandas as pd\nkeys = pd.DataFrame({'key': np.zeros(10_500, int)})\nkeys.merge(keys)",
}
FATAL = ("loop", "numpy")


def start_kernel(name, scope):
    folder = Path("/guest", name)
    os.environ["JUPYTER_RUNTIME_DIR"] = str(folder / "runtime")
    python = sys.executable
    if scope != "machine":
        group = Path("/sys/fs/cgroup", name)
        group.mkdir()
        (group / "memory.max").write_text(str(GROUP_LIMIT))
        (group / "memory.oom.group").write_text("1" if scope == "group" else "0")
        python = folder.with_suffix(".sh")
        python.write_text(f'#!/bin/sh\necho $$ >{group}/cgroup.procs\nexec "{sys.executable}" "$@"\n')
        python.chmod(0o755)
    kernel = Kernel(folder, python=python, startup_seconds=PATIENCE)
    for cell in ("%memwatch on", SETUP):
        assert not kernel.wait(kernel.send(cell), timeout=PATIENCE).error
    wait_until(lambda: list(kernel.runtime_dir.glob("memwatch/*/samples.jsonl")), timeout=PATIENCE)
    return kernel


def unguarded(name, scope, work):
    with closing(start_kernel(name, scope)) as kernel:
        kernel.send(WORK[work])
        wait_until(lambda: not kernel.manager.is_alive(), timeout=PATIENCE)
        crash = wait_until(last_crash, timeout=PATIENCE)
        return {"crash": codec.to_plain(crash) | {"samples": []}, "card": crash_card(crash).text}


def guarded(name, scope):
    results = {}
    with closing(start_kernel(name, scope)) as kernel:
        kernel.run("%memwatch guard")
        for work, code in WORK.items():
            result = kernel.wait(kernel.send(code), timeout=PATIENCE)
            kernel.run("%memwatch free")
            results[work] = {
                "error": result.error,
                "text": result.text,
                "sum": kernel.eval("int(earlier.sum())"),
            }
    return results


if __name__ == "__main__":
    assert os.getppid() == 1, "this exhausts the machine's memory, so only the emulated one may run it"
    assert Path("/modules/9p.ko").exists()
    for scope in sys.argv[1:]:
        for work in FATAL:
            report(f"{scope}-{work}", unguarded, scope, work)
        report(f"{scope}-guarded", guarded, scope)
