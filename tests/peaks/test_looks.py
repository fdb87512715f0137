"""Which look at the variables stands for a peak."""

from types import SimpleNamespace

import pytest

from jupyter_memwatch.model import Value
from jupyter_memwatch.peaks.charges import Charges
from jupyter_memwatch.peaks.variables import Look
from tests.support.kernel import MB


def look_at(charges, rss, held, top):
    charges.see(rss * MB, top * MB, None)
    frame, data = SimpleNamespace(place=1), Value(name="data", type="numpy.ndarray", bytes=held * MB)
    charges.add_look(look := Look(0.0, rss * MB, (frame,), ((data, frame),), (), complete=True))
    return look


@pytest.mark.parametrize(
    ("held_before", "rss", "is_taken"),
    [(240, 241, False), (10, 241, True), (240, 360, True), (240, 480, True)],
    ids=["rebound", "newly named", "higher", "at the top"],
)
def test_a_look_after_the_fall_replaces_an_earlier_one_only_if_it_shows_more(held_before, rss, is_taken):
    charges = Charges(1, rss=0, high_water=0)
    early = look_at(charges, 240, held_before, top=240)
    late = look_at(charges, rss, 240, top=480)
    assert charges.last_look is (late if is_taken else early)
