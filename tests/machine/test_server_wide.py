"""Kernels under one server: they share its MEM_LIMIT, and end with it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import isolated
from tests.support.kernel import MB, wait_until

# It stands in for the server, as the parent of its kernels that has the limit too.
SERVER = """
import os, sys, psutil
from tests.support.kernel import Kernel
def start(name):
    return Kernel(sys.argv[1], env={"JPY_SESSION_NAME": name})
"""
SHARING = """
idle, busy = start("forgotten.ipynb"), start("training.ipynb")
idle.run("import numpy as np\\nX = np.ones(90_000_000)")
busy.run("%memwatch guard\\nimport time, numpy as np\\nparts = []")
family = [psutil.Process(), idle.process, busy.process]
held = sum(one.memory_info().rss - one.memory_info().shared for one in family)
print(10**9 + 2 * 10**8 - held - busy.snapshot()["ram"]["available"])
growing = "for _ in range(150):\\n    parts.append(np.ones(500_000))\\n    time.sleep(0.01)"
print(busy.run(growing, check=False).error)
print(*[[one["message"], one["remedies"][0]["code"]] for one in busy.findings("neighbours")])
idle.close(), busy.close()
"""


def serve(folder, program, **env):
    command = [sys.executable, "-c", SERVER + program, str(folder)]
    settings = {"cwd": Path(__file__).parents[2], "env": isolated(folder) | env}
    return subprocess.run(command, **settings, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_the_gauge_the_guard_and_the_cards_count_the_other_kernels(tmp_path):
    error, stop, cards = serve(tmp_path, SHARING, MEM_LIMIT=str(1200 * MB)).splitlines()
    assert abs(int(error)) < 15 * MB
    assert stop in ("KeyboardInterrupt", "MemoryError")
    assert "above all the kernel of forgotten.ipynb" in cards
    assert "%memwatch kernels" in cards


@pytest.mark.parametrize(
    ("ending", "is_crash"), [("os._exit(0)", False), ("kernel.kill(); os._exit(0)", True)]
)
def test_a_kernel_that_follows_its_server_out_has_not_crashed(tmp_path, memwatch, ending, is_crash):
    watching = "kernel = start('a.ipynb')\nkernel.run('%memwatch on')\nkernel.listen(0.5)"
    serve(tmp_path, f"{watching}\n{ending}")
    wait_until(lambda: list(tmp_path.glob("runtime/memwatch/*/ending.json")))
    assert ("a.ipynb died" in memwatch("crash").stdout) == is_crash
