"""When a step is measured, on a clock of our own."""

from unittest.mock import Mock

import pytest

from jupyter_memwatch import clock
from jupyter_memwatch.libraries.torch.marks import StepMarks


@pytest.mark.parametrize("cost", [0.003, 0.03])
def test_a_thread_that_only_waits_gets_a_step_measured_whatever_it_owes(monkeypatch, cost):
    wall, processor = Mock(return_value=100.0), Mock(return_value=100.0)
    monkeypatch.setattr(clock, "monotonic", wall)
    monkeypatch.setattr(clock, "thread_time", processor)
    marks = StepMarks(Mock(current=None))
    marks.allowance.follow_this_thread()
    with marks.allowance.spending():
        processor.return_value += cost
    measured = []
    for _ in range(3):
        wall.return_value += 0.8
        marks.on_step_end(optimizer=None)
        measured.append(marks.step is not None)
    assert measured == [False, False, True]
