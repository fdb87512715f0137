"""Our own work, while a cell holds the kernel at a limit."""

from unittest.mock import Mock

import pytest

from jupyter_memwatch.probes import limits

BREAK_THE_BEAT = """
import time, unittest.mock
session = get_ipython()._memwatch_session
with unittest.mock.patch.object(session.recorder, "tick", side_effect={error}) as tick:
    while tick.call_count < 2:
        time.sleep(0.05)
"""


@pytest.mark.parametrize(("error", "faults"), [("MemoryError", 0), ("KeyError", 1)])
def test_it_goes_on_and_running_out_is_no_fault_of_ours(watched, error, faults):
    watched.run(BREAK_THE_BEAT.format(error=error))
    assert watched.eval("len(session.faults.problems())") == faults
    watched.run("session.faults._by_place.clear()")


def test_no_room_to_read_the_limit_counts_as_no_room(monkeypatch):
    monkeypatch.setattr(limits, "_rlimits", Mock(side_effect=MemoryError))
    assert limits.address_space() == 0
