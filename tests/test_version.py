"""A kernel answers only its own version of the page and the command line."""

import json
import re
import sys
from pathlib import Path

from jupyter_memwatch.messages import VERSION

ROOT = Path(__file__).parents[1]
PRETEND = "import jupyter_memwatch.kernel.remote as remote; remote.VERSION = '99.0'"
LATER_KERNEL = [sys.executable, "-m", "ipykernel_launcher", f"--IPKernelApp.exec_lines={PRETEND}"]
REFUSAL = f"The kernel has jupyter-memwatch 99.0, and Jupyter has {VERSION}. Install the same version"


def test_both_packages_have_the_version_that_is_checked():
    assert re.findall(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE) == [VERSION]
    assert json.loads((ROOT / "labextension" / "package.json").read_text())["version"] == VERSION


def test_another_version_starts_nothing(kernel):
    for op in ("attach", "start", "an operation that is new"):
        outcome = kernel.request(op, version="99.0")
        assert not outcome["ok"]
        assert f"The kernel has jupyter-memwatch {VERSION}, and Jupyter has 99.0." in outcome["message"]
    assert kernel.samplers() == []


def test_run_refuses_a_kernel_of_another_version(memwatch, tmp_path):
    spec = tmp_path / "kernels/later/kernel.json"
    spec.parent.mkdir(parents=True)
    argv = [*LATER_KERNEL, "-f", "{connection_file}"]
    spec.write_text(json.dumps({"argv": argv, "display_name": "later", "language": "python"}))
    done = memwatch("run", "é.ipynb", cells=["open('ran', 'w')"], kernel="later")
    assert done.returncode == 2
    assert f"jupyter memwatch: {REFUSAL}" in done.stderr
    assert not (tmp_path / "ran").exists()
