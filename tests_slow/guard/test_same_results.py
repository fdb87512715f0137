"""Given room, whole notebooks print the same with the guard as without it."""

import re
from contextlib import closing
from pathlib import Path

import nbformat
import pytest

from tests.support.kernel import Kernel

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted(path for path in ROOT.glob("benchmarks/notebooks/*.ipynb") if "_tuned" not in path.stem)
TUTORIALS = sorted(ROOT.glob("example_notebooks/*.ipynb"))
pytestmark = pytest.mark.timeout(1800)


def run(path, folder, setup):
    results = []
    with closing(Kernel(folder)) as kernel:
        kernel.run(setup)
        for cell in nbformat.read(path, as_version=4).cells:
            if cell.cell_type == "code":
                results.append(kernel.wait(kernel.send(cell.source), timeout=600))
    return results


def test_there_are_notebooks():
    assert NOTEBOOKS
    assert TUTORIALS


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_prints_the_same_result(tmp_path, path):
    plain = run(path, tmp_path / "plain", "pass")
    guarded = run(path, tmp_path / "guarded", "%memwatch guard")
    assert not any(result.error for result in (*plain, *guarded))
    assert re.search(r"\d", last_line(plain))
    assert last_line(guarded) == last_line(plain)


def last_line(results):
    return "".join(result.stdout for result in results).splitlines()[-1]


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_a_tutorial_fails_only_where_it_means_to(tmp_path, path):
    """What the tutorials print is memory figures, which differ from run to run."""
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    for cell, result in zip(cells, run(path, tmp_path, "%memwatch guard"), strict=True):
        assert bool(result.error) == ("raises-exception" in cell.metadata.get("tags", [])), cell.source
