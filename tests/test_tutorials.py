"""Each tutorial runs from top to bottom in a real kernel, and does what its text says.

Tutorial 1 is here, and the rest in tests_slow.
"""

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
    tests = [Path(__file__), *FOLDER.parent.glob("tests_slow/*/test_tutorial.py")]
    assert any(f"def test_{path.stem[3:]}(" in file.read_text() for file in tests)


def test_first_fit(kernel):
    before, after = split(cells(1), "clicks")
    (first,) = tagged(run(kernel, before), "first-fit")
    assert {finding["kind"] for finding in kernel.findings()} - {"allocator"} == {
        "float64",
        "leftover",
        "fit-copy",
    }
    for kind, name, label in (("float64", "X", "Convert to float32"), ("leftover", "raw", "Delete")):
        (finding,) = kernel.findings(kind)
        assert (finding["names"], finding["fixes"][0]["label"]) == ([name], label)
        assert kernel.click(finding["fixes"][0])["ok"]
    (second,) = tagged(run(kernel, after), "second-fit")
    # 380 MB lower, or 200 on a CPU where oneDNN is on, since its pool keeps the first fit's copy.
    assert second.ram["peak"] < first.ram["peak"] - 100 * MB
    accuracies = [re.findall(r"accuracy: ([\d.]+)", step.result.stdout) for step in (first, second)]
    assert accuracies[0] == accuracies[1]
    assert float(accuracies[0][-1]) > 0.95
