"""slim and compare finish an original that dies, and slim offers overflow where edits are not enough."""

import re

import nbformat
import pytest

from tests.edits.outside import code_of, save
from tests.overflow.test_commands import TOO_LARGE, offered
from tests.overflow.test_kernel import READ_ONE_BACK, TWO_ARRAYS
from tests.runner.commands import LIMIT, PROGRAM, WASTEFUL, compare, run, slim


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_slim_proves_an_edit_that_changes_values_against_an_original_that_dies():
    reads_it_whole = "print(len(memoryview(X)))"  # or an exact edit would make it a part at a time
    cells = [LIMIT.format(230), WASTEFUL[1].replace("12_000", "30_000"), reads_it_whole, WASTEFUL[3]]
    done = slim(cells)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "compared with overflow on" in done.stdout
    assert "float32" in "".join(code_of("out.ipynb"))
    assert re.search(r"\nEdited .* finished *\n", done.stdout)


def test_a_slim_that_cant_reach_its_budget_offers_a_run_that_does():
    done = slim(["X = bytearray(b'x') * 400_000_000", "print(X.count(120))"], "--budget", "300MB")
    assert done.returncode == 3, done.stderr
    assert run(offered(done)).returncode == 0


def test_a_notebook_that_no_edit_saves_gets_the_command_that_finishes_it():
    done = slim([LIMIT.format(250), "X = np.arange(50_000_000)", "print(X.sum())"])
    assert (done.returncode, "It still doesn't finish" in done.stderr) == (1, True)
    assert run(offered(done)).returncode == 0


def test_compare_finishes_the_version_that_dies_and_so_sees_a_difference():
    done = compare(TOO_LARGE, [*TOO_LARGE[:1], "X = np.ones(5_000_000)", TOO_LARGE[2]])
    assert done.returncode == 4, done.stderr
    assert "finished, with overflow" in done.stdout
    assert "50000000.0 → 5000000.0" in done.stdout


def test_a_warning_of_ours_goes_to_the_terminal_and_is_no_output():
    save(
        "work.ipynb",
        ["%memwatch overflow 200MB", TWO_ARRAYS, f"{READ_ONE_BACK}os.sys.stderr.write('mine\\n')"],
    )
    done = run([PROGRAM, "run", "work.ipynb", "--output", "done.ipynb"])
    assert "memwatch: Overflow is slowing" in done.stderr
    outputs = nbformat.read("done.ipynb", 4).cells[2].outputs
    assert [one.text for one in outputs if one.output_type == "stream"] == ["mine\n"]
