"""The poller, over a made-up engine."""

import threading
import time

import pytest

from jupyter_memwatch.clusters.poller import Poller
from jupyter_memwatch.clusters.source import Peak, Unanswered, Worker
from jupyter_memwatch.clusters.tracker import Tracker
from jupyter_memwatch.errors import Faults
from jupyter_memwatch.model import Span
from tests.support.kernel import wait_until


class MadeUp:
    engine, address = "Made-up", "here"

    def __init__(self, count):
        self.used = dict.fromkeys(map(str, range(count)), 100)
        self.highest = dict.fromkeys(self.used, 900)  # from before anyone watched
        self.answers, self.is_asked, self.is_closed, self.runs = threading.Event(), False, False, 0
        self.answers.set()

    def workers(self):
        self.is_asked = True
        self.answers.wait()
        if self.is_closed:
            raise Unanswered
        return {name: Worker(used, limit=1000) for name, used in self.used.items()}

    def peaks(self, *, reset):
        peaks = {name: Peak(used, self.highest[name]) for name, used in self.used.items()}
        self.highest, self.runs = dict(self.used) if reset else self.highest, self.runs + 1
        return peaks

    def has_pending(self):
        return False

    def kills(self):
        return []

    def sizes(self, keys):
        return {}

    def trimmable(self):
        return 0


@pytest.fixture
def polled():
    pollers, faults = [], Faults()

    def start(source):
        uses = {}
        poller = Poller(
            find=lambda: [source],
            may_run_code=lambda: True,
            on_cell=uses.__setitem__,
            on_poll=lambda: None,
            faults=faults,
        )
        pollers.append(poller)
        wait_until(lambda: poller.trackers and poller.trackers["here"].cluster)
        return poller, uses

    yield start
    for poller in pollers:
        poller.stop()
    assert not faults.problems()


def test_a_spike_that_no_sample_saw_goes_to_the_longest_cell_since_the_last_reading(polled):
    source = MadeUp(2)
    poller, uses = polled(source)
    assert poller.refresh(10)
    source.answers.clear()
    source.is_asked = False
    wait_until(lambda: source.is_asked)
    # The scheduler hangs, and cells begin and end all the same.
    for serial, seconds in ((1, 0.001), (2, 5.0), (3, 0.001)):
        poller.begin_cell()
        poller.end_cell(serial, seconds)
    source.highest["0"], source.used["1"], source.highest["1"] = 350, 120, 120
    source.answers.set()
    wait_until(lambda: uses)
    assert list(uses) == [2]
    use = uses[2]["here"]
    assert (use.workers, use.worker_peak, use.sampled) == (Span(200, 220, 470), 350, False)


def test_a_cell_that_submitted_nothing_is_not_charged_with_the_next_ones_first_moments(polled):
    source = MadeUp(1)
    poller, uses = polled(source)
    assert poller.refresh(10)
    source.answers.clear()
    source.is_asked = False
    wait_until(lambda: source.is_asked)
    poller.end_cell(1, 60.0, has_submitted=False)
    poller.begin_cell()
    source.highest["0"] = 350
    source.answers.set()
    wait_until(lambda: uses)
    poller.end_cell(2, 1.0)
    wait_until(lambda: 2 in uses)
    assert [use["here"].workers for use in uses.values()] == [Span(100, 100, 100), Span(100, 100, 350)]


@pytest.mark.parametrize("is_being_read", [False, True])
def test_a_late_result_is_read_before_the_next_cell_can_drop_it(polled, is_being_read):
    source = MadeUp(1)
    poller, uses = polled(source)
    source.has_pending = lambda: True
    poller.end_cell(1, 0.001)
    poller.begin_cell()
    source.used["0"] = source.highest["0"] = 260
    source.has_pending, read, has_begun = lambda: False, source.peaks, threading.Event()
    source.peaks = lambda reset: has_begun.set() or time.sleep(0.05) or read(reset=reset)
    poller.end_cell(2, 1.0, has_submitted=False)
    if is_being_read:
        has_begun.wait()
    poller.begin_cell()
    source.used["0"] = 100
    poller.end_cell(3, 0.001, has_submitted=False, has_released=True)
    wait_until(lambda: 3 in uses)
    spans = [use["here"].workers for use in uses.values()]
    assert [span.end - span.start for span in spans] == [160, 0, -160]


def test_an_old_heartbeat_does_not_undo_an_exact_reading():
    source = MadeUp(1)
    source.peaks = lambda reset: {"0": Peak(40, 100)}
    tracker = Tracker(source)
    for exact, may_run_code, used in (
        (False, True, 100),
        (True, True, 40),
        (False, True, 40),
        (True, False, 100),
    ):
        tracker.poll(exact=exact, may_run_code=may_run_code)
        assert tracker.cluster.now.used == used


def test_a_request_waits_for_a_silent_scheduler_only_once(polled):
    source = MadeUp(1)
    poller, _ = polled(source)
    source.answers.clear()
    assert not poller.refresh(0.1)
    assert not poller.refresh(3600)
    source.is_closed = True
    source.answers.set()
    wait_until(lambda: poller.trackers["here"].cluster.silent)
    source.is_closed = False
    wait_until(lambda: not poller.trackers["here"].cluster.silent)


def test_a_large_cluster_is_summed_and_runs_none_of_our_code(polled):
    source = MadeUp(100)
    poller, uses = polled(source)
    poller.end_cell(1, 1.0)
    wait_until(lambda: uses)
    cluster = poller.trackers["here"].cluster
    assert (cluster.worker_count, cluster.now.used, cluster.now.limit) == (100, 10_000, 100_000)
    assert uses[1]["here"].sampled
    assert source.runs == 0
