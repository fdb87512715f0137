import pytest

from jupyter_memwatch import clock
from jupyter_memwatch.peaks.charges import Charges
from jupyter_memwatch.peaks.pace import SLOW, Pace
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


@pytest.mark.parametrize(("waited", "slower"), [(0, 1), (0.2, 1.25), (0.5, 2), (0.9, 2)])
def test_looks_slow_down_with_a_statement_that_waits_for_a_core(monkeypatch, waited, slower):
    now = 0
    monkeypatch.setattr(clock, "monotonic", lambda: now)
    monkeypatch.setattr("jupyter_memwatch.probes.process._waited_for_a_core", lambda: now * waited)
    pace, now = Pace(), 1
    assert pace.interval(Charges(1, rss=0, high_water=0), in_run=False) == pytest.approx(slower * SLOW)
