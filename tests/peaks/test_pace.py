import pytest

from jupyter_memwatch.peaks.charges import Charges
from jupyter_memwatch.peaks.pace import Pace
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
