"""Two edits never promise the same bytes."""

from dataclasses import replace

import pytest

from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.mistakes.example import FLOATS, SIZE, Example
from jupyter_memwatch.model import Contributor
from jupyter_memwatch.plan.make import make_plan
from tests.mistakes.records import recorded

SOURCE = """def main():
    raw = np.loadtxt(path)
    mask = check(raw)
    return work(mask)  # peak
main()"""


@pytest.mark.parametrize("earlier_lines", [(), (2,), (3,), (2, 3), (3, 2)])
def test_an_array_that_is_deleted_before_the_peak_is_not_also_narrowed(earlier_lines):
    evidence, peaked, _ = recorded(Example(SOURCE, "", raw=FLOATS))
    at = peaked.peak_at.callers[-1]
    others = tuple(Contributor(at=replace(at, line=line), call=None, rise=SIZE) for line in earlier_lines)
    shared = replace(peaked, peak_at=replace(peaked.peak_at, others=others))
    steps = [shared if one.step is peaked else one.step for one in evidence.steps]
    plan = make_plan(Evidence(evidence.script, steps))
    assert [edit.summary for edit in plan.edits] == ["Delete raw after its last use in main()"]
    assert plan.recorded_peak - plan.expected_peak == SIZE
