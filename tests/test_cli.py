import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

PROGRAMS = Path(sys.executable).parent
SPIKE = "import numpy as np\nnp.ones(40_000_000).sum()"


@pytest.fixture
def memwatch(tmp_path):
    def run(*arguments, cells=None, kernel=None):
        if cells is not None:
            notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
            if kernel:
                notebook.metadata.kernelspec = {"name": kernel, "display_name": kernel}
            nbformat.write(notebook, tmp_path / "é.ipynb")
        environment = os.environ | {
            "JUPYTER_RUNTIME_DIR": str(tmp_path / "runtime"),
            "JUPYTER_PATH": str(tmp_path),
            "IPYTHONDIR": str(tmp_path / "ipython"),
        }
        command = [PROGRAMS / "jupyter", "memwatch", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def test_run_within_budget(memwatch, tmp_path):
    cells = ["%memwatch", SPIKE, "X = np.ones(10_000_000)"]
    done = memwatch("run", "é.ipynb", "--budget", "1GB", "--report", "r.json", cells=cells)
    assert done.returncode == 0, done.stderr
    assert "3/3 cells" in done.stderr
    for expected in ("2: np.ones(40_000_000).sum()", "%memwatch float32 X", "in cell [2]: within the budget"):
        assert expected in done.stdout
    report = json.loads((tmp_path / "r.json").read_text())
    assert [cell["execution_count"] for cell in report["cells"]] == [1, 2, 3]
    untouched = nbformat.read(tmp_path / "é.ipynb", as_version=4).cells
    assert [(cell.outputs, cell.execution_count) for cell in untouched] == [([], None)] * 3


def test_a_brief_spike_breaks_the_budget(memwatch):
    done = memwatch("run", "é.ipynb", "--budget", "300MB", cells=[SPIKE, "x = 1"])
    assert done.returncode == 3
    assert "in cell [1]: over the budget of 300 MB" in done.stdout


def test_a_failed_cell_stops_the_run(memwatch, tmp_path):
    done = memwatch("run", "é.ipynb", "--budget", "1MB", cells=["1 / 0", "open('ran', 'w')"])
    assert done.returncode == 1
    assert "cell 1 failed with ZeroDivisionError" in done.stderr
    assert not (tmp_path / "ran").exists()


def test_a_dead_kernel_still_gets_a_report_and_a_crash_record(memwatch, tmp_path):
    assert "No crash" in memwatch("crash").stdout
    cells = [SPIKE, "import os\nos.kill(os.getpid(), 9)"]
    done = memwatch("run", "é.ipynb", "--report", "r.html", cells=cells)
    assert done.returncode == 1
    assert "cell [2], line 2" in done.stdout
    assert '"status":"killed"' in (tmp_path / "r.html").read_text()
    crash = memwatch("crash")
    assert crash.returncode == 0
    assert all(part in crash.stdout for part in ("é.ipynb", "os.kill(os.getpid(), 9)"))


def test_a_budget_is_not_passed_unwatched(memwatch):
    done = memwatch("run", "é.ipynb", "--budget", "300MB", cells=["%memwatch off", SPIKE])
    assert done.returncode == 2
    assert "turns watching off" in done.stderr


@pytest.mark.parametrize("program", ["false", "no-such-python"])
def test_a_kernel_that_cant_start(memwatch, tmp_path, program):
    spec = tmp_path / "kernels/broken/kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text(json.dumps({"argv": [program], "display_name": "broken", "language": "python"}))
    done = memwatch("run", "é.ipynb", cells=["1"], kernel="broken")
    assert done.returncode == 2
    assert "The kernel didn't start" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "missing.ipynb"], "No such file"),
        (["run", "text.ipynb"], "not a valid notebook"),
        (["run", "list.ipynb"], "not a valid notebook"),
        (["run", "é.ipynb", "--budget", "lots"], "like 4GB"),
        (["run", "é.ipynb", "--report", "é.ipynb"], ".html or .json"),
        (["run", "é.ipynb"], "jupyter kernelspec list"),
        (["walk"], "invalid choice"),
    ],
)
def test_bad_use(memwatch, tmp_path, arguments, cause):
    (tmp_path / "text.ipynb").write_text("hello")
    (tmp_path / "list.ipynb").write_text("[]")
    done = memwatch(*arguments, cells=["1"], kernel="absent")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
