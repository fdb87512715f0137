"""A peak counter that we reset, against one that nobody else touches; and peaks with no such counter."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_memwatch.model import GpuReading
from jupyter_memwatch.probes.allocators import Usage
from jupyter_memwatch.probes.carried import CarriedCounter
from jupyter_memwatch.recorder.live_vram import added_up, peak_between


class Allocator:
    def __init__(self):
        self.figures = {"current": 0, "peak": 0}
        self.native = {"read": lambda _: {"bytes": dict(self.figures), "count": 3}, "reset": self._reset}

    def hold(self, size):
        self.figures.update(current=size, peak=max(size, self.figures["peak"]))

    def _reset(self, _):
        self.figures["peak"] = self.figures["current"]


@given(
    st.lists(st.integers(0, 9) | st.sampled_from(["boundary", "look", "user's reset", "off"]), max_size=30)
)
def test_we_get_each_peak_and_the_user_sees_no_difference(events):
    watched, unwatched, true_peak = Allocator(), Allocator(), 0
    originals = dict(watched.native)
    counter = CarriedCounter(
        ["read", "absent"], ["reset"], figures=lambda stats: stats["bytes"], device_of=int
    )
    counter.take_over(watched.native)
    for event in events:
        if event == "user's reset":
            watched.native["reset"](0), unwatched.native["reset"](0)
        elif event == "off":
            counter.release()
        elif type(event) is int:
            watched.hold(event), unwatched.hold(event)
            true_peak = max(true_peak, event)
        elif counter.is_wanted:
            _, recent, record = counter.read(0, reset=event == "boundary")
            assert (recent, record) == (true_peak, unwatched.figures["peak"])
            true_peak = watched.figures["current"] if event == "boundary" else true_peak
        assert watched.native["read"](0) == unwatched.native["read"](0)
    counter.release()
    watched.native["reset"](0)
    assert watched.native == originals


def jax(live, peak, requests=None):
    return Usage("jax", 0, live, peak, requests=requests)


@pytest.mark.parametrize(
    ("before", "now", "bounds"),
    [
        ([jax(1, 5)], [jax(1, 7)], (7, 7)),
        ([jax(1, 5, 10)], [jax(2, 5, 11)], (2, 5)),
        ([jax(1, 5, 10)], [jax(1, 5, 10)], (1, 1)),
        ([jax(1, 5)], [jax(1, 3)], (3, math.inf)),
        ([], [Usage("cupy", 0, 2, None, 6)], (2, 6)),
        ([jax(1, 5, 10)], [jax(1, 5, 10), Usage("torch", 0, 0, 9, recent_peak=4)], (5, 5)),
        ([jax(1, 5)], [jax(1, 7), Usage("torch", 0, 0, 9, recent_peak=4)], (7, 11)),
    ],
    ids=["record", "below it", "idle", "reset", "no counter", "one moved", "both moved"],
)
def test_a_peak_is_exact_only_where_a_counter_shows_it(before, now, bounds):
    assert peak_between(before, now) == bounds


def test_headroom_leaves_out_fragments_and_stops_at_the_frameworks_cap():
    assert GpuReading(free=7, live=1, reserved=9, fragments=5).headroom == 10
    capped = added_up([Usage("jax", 0, 2, 2, 12, limit=12)])
    assert GpuReading(**vars(capped) | {"free": 4}).headroom == 10
