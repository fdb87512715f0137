"""`run --overflow`, and `--output`."""

import json
import re
import shlex
from pathlib import Path

import nbformat
import pytest

from tests.edits.outside import save
from tests.runner.commands import LIMIT, PROGRAM, run
from tests.support.kernel import MB

TOO_LARGE = [LIMIT.format(250), "X = np.ones(50_000_000)", "print(X.sum())"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "runtime"))


def offered(done):
    return [PROGRAM, *shlex.split(re.findall(r"jupyter memwatch (run .* --overflow.*)", done.stderr)[-1])]


def test_a_run_that_fails_offers_the_command_that_finishes_it():
    save("my é.ipynb", ["%memwatch guard", *TOO_LARGE, "%memwatch overflow off\nY = X + 1"])
    failed = run([PROGRAM, "run", "my é.ipynb", "--output", "done.ipynb"])
    assert failed.returncode == 1
    assert [bool(cell.outputs) for cell in nbformat.read("done.ipynb", 4).cells][2:] == [True, False, False]

    done = run([*offered(failed), "--output", "done.ipynb", "--report", "report.json"])
    assert done.returncode == 0, done.stderr
    assert re.search(r"up to 8\d\d MB was in overflow", done.stdout)
    assert nbformat.read("done.ipynb", 4).cells[3].outputs[0].text == "50000000.0\n"
    assert json.loads(Path("report.json").read_text())["ram"]["overflow"] >= 799 * MB
    assert not any(cell.outputs for cell in nbformat.read("my é.ipynb", 4).cells)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--overflow-dir", "/dev/shm"], "is on tmpfs"),
        (["--overflow", "--overflow-dir", "missing"], "is not a folder"),
        (["--output", "work.ipynb"], "would replace the notebook"),
        (["--output", "work.html"], "must end in .ipynb"),
    ],
)
def test_a_bad_option_is_refused_before_anything_runs(options, said):
    save("work.ipynb", ["open('ran', 'w')"])
    done = run([PROGRAM, "run", "work.ipynb", *options])
    assert (done.returncode, said in done.stderr, Path("ran").exists()) == (2, True, False)
