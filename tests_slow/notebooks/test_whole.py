"""The plan on the benchmark's notebooks. What slim saves on them is a target of the benchmark."""

from pathlib import Path

import pytest

from benchmarks.plan import error_of, planned
from benchmarks.slim import DATA, WITHIN_REACH
from tests.edits.outside import applied, code_of, measure

TUTORIAL = Path(__file__).parents[2] / "example_notebooks" / "01_first_fit.ipynb"
pytestmark = pytest.mark.timeout(3600)


@pytest.mark.parametrize("name", WITHIN_REACH)
def test_the_plan_knows_its_peak(name):
    plan, cells = planned(name)
    assert error_of(plan, measure(cells, DATA / name).peak) <= 0.15
    assert bool(plan["may_stay"]) == (name == "torch_loop")  # only that peak has two values


def test_the_setting_in_the_docs_gives_the_torch_loop_its_planned_peak(monkeypatch):
    plan, cells = planned("torch_loop")
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "1048576")
    peaks = [measure(cells, DATA / "torch_loop").peak for _ in range(3)]
    assert peaks == pytest.approx([plan["expected_peak"]] * 3, rel=0.15)


@pytest.mark.parametrize("cells_run", [6, None], ids=["at the clicks", "at the end"])
def test_the_first_tutorials_plan_after_its_clicks(kernel, tmp_path, cells_run):
    sources = {str(number): cell for number, cell in enumerate(code_of(TUTORIAL))}
    for number, (cell_id, source) in enumerate(list(sources.items())[:cells_run], 1):
        kernel.run(source, cell_id=cell_id)
        if number == 6:
            assert all(kernel.click_variable(*click)["ok"] for click in (("float32", "X"), ("free", "raw")))
    told = [{"cell_id": key, "source": source, "pending": False} for key, source in sources.items()]
    plan = kernel.request("plan", cells=told)["plan"]
    unwatched = [cell for cell in applied(plan, sources) if not cell.startswith("%memwatch")]
    assert plan["expected_peak"] < 0.8 * plan["recorded_peak"]
    assert plan["expected_peak"] == pytest.approx(measure(unwatched, tmp_path).peak, rel=0.15)
