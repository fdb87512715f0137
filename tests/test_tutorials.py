"""The tutorials as they are stored, and the means by which tests_slow runs them."""

import re
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pytest

from tests.support.kernel import MB, Result

FOLDER = Path(__file__).parent.parent / "example_notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))


@dataclass
class Step:
    tags: list
    result: Result
    freed: int  # as seen from outside
    ram: dict | None = None


def cells(number):
    (path,) = FOLDER.glob(f"{number:02}_*.ipynb")
    return nbformat.read(path, as_version=4).cells


def run(kernel, notebook_cells):
    steps = []
    for cell in notebook_cells:
        if cell.cell_type == "code":
            tags, before = cell.metadata.get("tags", []), kernel.rss()
            result = kernel.run(cell.source, cell_id=cell.id, check="raises-exception" not in tags)
            assert bool(result.error) == ("raises-exception" in tags)
            steps.append(Step(tags, result, before - kernel.rss()))
    recorded = {cell["execution_count"]: cell["ram"] for cell in kernel.snapshot()["cells"]}
    for step in steps:
        step.ram = recorded.get(step.result.reply["execution_count"])
    assert max(ram["peak"] for ram in recorded.values()) < 3000 * MB
    return steps


def tagged(steps, tag):
    return [step for step in steps if tag in step.tags]


def split(notebook_cells, tag):
    at = next(at for at, cell in enumerate(notebook_cells) if tag in cell.metadata.get("tags", []))
    return notebook_cells[:at], notebook_cells[at:]


def rise(step):
    return step.ram["peak"] - step.ram["start"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_is_stored_clean_with_working_links_and_has_a_test(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    for link in re.findall(r"\]\((\S+\.ipynb)\)", "".join(cell.source for cell in notebook.cells)):
        assert (FOLDER / link).exists()
    tests = FOLDER.parent.glob("tests_slow/*/test_tutorial.py")
    assert any(f"def test_{path.stem[3:]}(" in file.read_text() for file in tests)
