"""The plan on the benchmark's notebooks. What slim saves on them is a target of the benchmark."""

import pytest

from benchmarks.plan import planned
from benchmarks.slim import DATA, WITHIN_REACH
from tests.edits.outside import measure

pytestmark = pytest.mark.timeout(3600)


@pytest.mark.parametrize("name", WITHIN_REACH)
def test_the_plan_knows_its_peak(name):
    expected, cells = planned(name)
    assert expected == pytest.approx(measure(cells, DATA / name).peak, rel=0.15)


def test_the_setting_in_the_docs_gives_the_torch_loop_its_planned_peak(monkeypatch):
    expected, cells = planned("torch_loop")
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "1048576")
    peaks = [measure(cells, DATA / "torch_loop").peak for _ in range(3)]
    assert peaks == pytest.approx([expected] * 3, rel=0.15)
