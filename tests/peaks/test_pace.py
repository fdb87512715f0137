from unittest.mock import Mock

import pytest

from jupyter_memwatch import clock
from jupyter_memwatch.peaks.charges import Charges
from jupyter_memwatch.peaks.pace import Pace
from jupyter_memwatch.probes.process import Slowness
from tests.support.kernel import MB


@pytest.mark.parametrize("first_seen", range(35, 200, 15))
def test_a_large_rise_is_sized_each_time_it_doubles_however_slow_sizing_is(first_seen):
    """The last sizes are all that a crash record has."""
    pace, charges, sized = Pace(), Charges(1, rss=0, high_water=0), []
    for rss in range(first_seen * MB, 4000 * MB, 4 * MB):
        charges.see(rss, 0, None)
        if pace.wants_sizes(charges):
            pace.sized(charges, seconds=1)
            sized.append(rss)
        assert rss < 400 * MB or sized[-1] > rss / 2
    assert len(sized) <= 6


@pytest.mark.parametrize(("top", "is_wanted"), [(310, False), (550, True)])
def test_with_its_time_used_up_only_a_much_higher_top_gets_another_look(top, is_wanted):
    pace, charges = Pace(), Charges(1, rss=0, high_water=0)
    charges.see(300 * MB, 0, None)
    pace.sized(charges, seconds=1, code=1)
    charges.see(top * MB, 0, None)
    assert pace.wants_another_look(charges, code=2) == is_wanted


@pytest.mark.parametrize(("seen_at", "is_wanted"), [(440, True), (540, False)])
def test_a_look_that_came_well_before_the_top_is_made_up_for_after_the_fall(seen_at, is_wanted):
    """A thread that waits for a core makes no rise at the moment of the look, though its call goes on."""
    pace, charges = Pace(), Charges(1, rss=0, high_water=0)
    charges.see(seen_at * MB, 0, None)
    pace.sized(charges, seconds=1, code=1)
    charges.see(390 * MB, 550 * MB, None)
    assert pace.wants_another_look(charges, code=2) == is_wanted


@pytest.mark.parametrize(("waited", "slower"), [(0, 1), (0.2, 1.25), (0.5, 2), (0.9, 2)])
def test_our_threads_slow_down_with_a_statement_that_waits_for_a_core(monkeypatch, waited, slower):
    now = 0
    monkeypatch.setattr(clock, "monotonic", lambda: now)
    monkeypatch.setattr("jupyter_memwatch.probes.process._waited_for_a_core", lambda: now * waited)
    slowness, now = Slowness(), 1
    assert slowness.read() == pytest.approx(slower)


@pytest.mark.parametrize("failure", [OSError, MemoryError, IndexError])
def test_a_failed_reading_of_the_wait_neither_raises_nor_quickens_the_pace(monkeypatch, failure):
    now, read = 0, Mock(side_effect=["0 10000000000 0", failure])
    monkeypatch.setattr(clock, "monotonic", lambda: now)
    monkeypatch.setattr("jupyter_memwatch.probes.process.read_text", read)
    slowness, now = Slowness(), 1
    assert slowness.read() == 1
