"""The work of a plan grows as the notebook does, and no faster."""

import cProfile
import pstats
from dataclasses import replace

import pytest

from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.mistakes.example import FLOATS, SIZE, Example
from jupyter_memwatch.model import Span
from jupyter_memwatch.peaks.steps import Heap, Holding, Step
from jupyter_memwatch.plan.cards import explain
from jupyter_memwatch.plan.make import make_plan
from jupyter_memwatch.source.script import CodeCell, Script
from tests.mistakes.records import recorded


def plan_and_calls(count):
    """Every third cell makes an array from the one before, and all of them stay."""
    sources, steps, values = ["import numpy as np"], [], {}
    for number in range(2, count + 1):
        name = f"v{number - (number + 1) % 3}"
        if (number + 1) % 3:
            sources.append(f"s{number} = {name}[:9].sum()\nprint(s{number})")
            continue
        sources.append(f"{name} = np.sqrt(v{number - 3} + 1) / 2\nprint({name}.mean())")
        values = values | {name: replace(FLOATS, name=name)}
        heap = Heap(values, tuple(Holding((one,), SIZE, FLOATS.parts) for one in values))
        spans = {"ram": Span(heap.bytes, heap.bytes + SIZE, heap.bytes + 2 * SIZE)}
        steps.append(Step(execution_count=number, line=1, started_at=number, spans=spans, heap=heap))
    cells = [
        CodeCell(text, cell_id=str(number), execution_count=number) for number, text in enumerate(sources, 1)
    ]
    with cProfile.Profile() as profile:
        plan = make_plan(Evidence(Script(cells), steps))
    return plan, pstats.Stats(profile).total_calls


@pytest.mark.thorough
def test_ten_times_the_cells_take_at_most_fifteen_times_the_calls():
    (_, short), (plan, long) = plan_and_calls(30), plan_and_calls(300)
    assert long <= 15 * short
    assert plan.expected_peak < plan.recorded_peak / 10
    assert any("more like it" in edit.summary for edit in plan.edits)


def calls_for_a_card(count):
    body = "".join(f"  a{number + 1} = a{number} + 1\n" for number in range(count))
    source = f"def f():\n  X = np.ones(n)\n  a0 = X.sum()\n{body}  return work()  # peak\nf()"
    evidence, step, _ = recorded(Example(source, "", X=FLOATS))
    with cProfile.Profile() as profile:
        assert explain(evidence, step, {}, knows_later_cells=True).remedies
    return pstats.Stats(profile).total_calls


def test_a_card_for_ten_times_the_function_takes_at_most_fifteen_times_the_calls():
    assert calls_for_a_card(200) <= 15 * calls_for_a_card(20)
