"""slim finishes an original that dies, and offers overflow where edits are not enough."""

import re

import pytest

from tests.edits.outside import code_of
from tests.overflow.test_commands import offered
from tests.runner.commands import LIMIT, WASTEFUL, run, slim


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_slim_proves_an_edit_that_changes_values_against_an_original_that_dies():
    cells = [LIMIT.format(230), WASTEFUL[1].replace("12_000", "30_000"), WASTEFUL[3]]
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
