"""The wheel in a bare environment, and the terminal. tests_slow has the other installs and versions."""

import os
import subprocess
import sys

import pytest

from tests.support.environments import assert_jupyter_finds_us
from tests.support.kernel import MB
from tests.support.main_job import show_widget


def test_a_kernel_without_jupyterlab_or_numpy(environment, start_kernel):
    programs = environment("ipykernel")
    assert_jupyter_finds_us(programs)
    kernel = start_kernel(python=programs / "python")
    find = "__import__('importlib.util').util.find_spec"
    assert kernel.eval(f"[n for n in ('numpy', 'jupyterlab', 'jupyter_server') if {find}(n)]") == []
    show_widget(kernel)
    kernel.run("blob = b'x' * 200_000_000")
    assert kernel.snapshot()["variables"][0]["bytes"] == pytest.approx(200 * MB, abs=4 * MB)
    kernel.run("%memwatch why blob\n%memwatch report a.html\n%memwatch cells\n%memwatch advice")
    kernel.run("import jupyter_memwatch\njupyter_memwatch.figure();")
    before = kernel.rss()
    kernel.run("%memwatch free blob")
    assert before - kernel.rss() == pytest.approx(200 * MB, abs=16 * MB)


def test_terminal_ipython_prints_text(tmp_path):
    typed = ["import numpy as np", "%memwatch", "X = np.ones(20_000_000)"]
    typed += [f"%memwatch {command}" for command in ("cells", "vars", "advice", "float32 X", "crash")]
    environment = os.environ | {"IPYTHONDIR": str(tmp_path), "JUPYTER_RUNTIME_DIR": str(tmp_path / "runtime")}

    def ipython(lines):
        command = [sys.executable, "-m", "IPython", "--simple-prompt", "--no-confirm-exit", "--no-banner"]
        text = "\n".join([*lines, "exit", ""])
        return subprocess.run(
            command, input=text, env=environment, capture_output=True, text=True, check=True
        )

    done = ipython([*typed, "X.dtype"])
    for expected in (
        "no GPU",
        "1: X = np.ones(20_000_000)",
        "160 MB",
        "%memwatch float32 X",
        "dtype('float32')",
    ):
        assert expected in done.stdout
    assert "<" not in done.stdout
    assert done.stderr == ""
    assert "No crash" in ipython(["%memwatch crash"]).stdout  # leaving is no crash
