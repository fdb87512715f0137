"""Finds its way in the first tutorial."""

from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "example_notebooks" / "01_first_fit.ipynb"


def tagged(lab, tag):
    return next(index for index, cell in enumerate(lab.cells()) if tag in cell["metadata"].get("tags", ()))


def run_through(lab, last):
    for index, cell in enumerate(lab.cells()[: last + 1]):
        if cell["cell_type"] == "code":
            lab.run(index)
