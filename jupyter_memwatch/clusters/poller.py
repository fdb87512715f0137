"""The thread that talks to schedulers. A cell waits for it only to keep two cells' figures apart."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from jupyter_memwatch import clock
from jupyter_memwatch.clusters.source import Source, Unanswered
from jupyter_memwatch.clusters.tracker import Tracker
from jupyter_memwatch.errors import Faults
from jupyter_memwatch.model import ClusterUse, Span

MAX_CLUSTERS = 8

_BUSY_SECONDS, _IDLE_SECONDS = 0.5, 1.0
_SECONDS_A_WORKER = 0.008  # the least rest between polls; decoding a worker's entry takes about 1% of it
_SECONDS_A_KEY = 0.00002  # and likewise for each result whose size is followed
_SETTLE_SECONDS = 0.15  # for what a cell deleted to leave the workers
_BOUNDARY_SECONDS = 0.5  # the longest that a cell then waits for the last one's reading
_TRIVIAL_SECONDS = 0.02  # a shorter cell has waited for no task


class _Ended(NamedTuple):
    serial: int
    seconds: float
    has_submitted: bool
    has_released: bool
    at: float

    @property
    def is_involved(self) -> bool:
        return self.has_submitted or self.has_released


class Poller:
    def __init__(
        self,
        *,
        find: Callable[[], Sequence[Source]],
        may_run_code: Callable[[], bool],
        on_cell: Callable[[int, Mapping[str, ClusterUse]], object],
        on_poll: Callable[[], object],
        faults: Faults,
        in_cell: bool = False,
    ) -> None:
        self.trackers: Mapping[str, Tracker] = {}
        self.keys: Collection[Hashable] = ()  # the results whose sizes are wanted
        self.sizes: Mapping[Hashable, int] = {}
        self._find, self._may_run_code, self._faults = find, may_run_code, faults
        self._on_cell, self._on_poll = on_cell, on_poll
        self._changed = threading.Condition()  # guards the fields below, and is never held during a poll
        self._running_since = clock.monotonic() if in_cell else None
        self._ended: _Ended | None = None  # the longest cell that has no record yet
        self._due = self._rest_until = 0.0
        self._begun = self._wanted = self._read = self._finished = 0  # polls
        self._is_reading = False  # the figures of a cell during which the workers had something to do
        self._submitter: tuple[int, dict[str, ClusterUse]] | None = None  # the last, while its tasks run
        self._is_stopped = self._is_late = False
        threading.Thread(target=self._run, name="memwatch-clusters", daemon=True).start()

    def begin_cell(self) -> None:
        with self._changed:
            if self._ended and self._ended.is_involved:
                self._wait_for_reading(self._ended.at + _SETTLE_SECONDS - clock.monotonic())
            elif self._ended and self._submitter:  # this cell could drop a result that has just come
                self._wait_for_reading(0)
            elif self._is_reading and not self._is_late:
                self._is_late = not self._changed.wait_for(lambda: not self._is_reading, _BOUNDARY_SECONDS)
            self._running_since = clock.monotonic()
            follows_work = self._ended and self._ended.seconds >= _TRIVIAL_SECONDS
            self._poll_in(0 if follows_work else _BUSY_SECONDS)

    def end_cell(
        self, serial: int, seconds: float, *, has_submitted: bool = True, has_released: bool = False
    ) -> None:
        with self._changed:
            self._running_since = None
            latest = _Ended(serial, seconds, has_submitted, has_released, clock.monotonic())
            self._ended = max(
                filter(None, (self._ended, latest)), key=lambda one: (one.is_involved, one.seconds)
            )
            self._poll_in(_SETTLE_SECONDS)

    def refresh(self, seconds: float) -> bool:
        """Wait that long for a new poll, at the user's request, unless the last was late too."""
        with self._changed:
            if self._is_late or self._rest_until > clock.monotonic() + seconds:
                return False
            wanted = self._wanted = self._begun + 1
            self._poll_in(0)
            self._is_late = not self._changed.wait_for(lambda: self._finished >= wanted, seconds)
            return not self._is_late

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()

    def _wait_for_reading(self, delay: float) -> None:
        """Wait until the last cell has its figures, unless the scheduler is late or the cluster is large."""
        delay = max(0, delay)
        if not self._is_late and self._rest_until < clock.monotonic() + delay + _BOUNDARY_SECONDS / 2:
            wanted, self._due = self._begun + 1, clock.monotonic() + delay
            self._changed.notify_all()
            self._is_late = not self._changed.wait_for(
                lambda: self._read >= wanted, delay + _BOUNDARY_SECONDS
            )

    def _poll_in(self, seconds: float) -> None:
        if (due := clock.monotonic() + seconds) < self._due:
            self._due = due
            self._changed.notify_all()

    def _run(self) -> None:
        while True:
            with self._changed:
                while not self._is_stopped and (due := max(self._due, self._rest_until)) > clock.monotonic():
                    self._changed.wait(due - clock.monotonic())
                if self._is_stopped:
                    return
                now, since, ended = clock.monotonic(), self._running_since, self._ended
                self._due = now + (_IDLE_SECONDS if since is None else _BUSY_SECONDS)
                self._begun, self._ended = self._begun + 1, None
                is_asked_for = self._begun == self._wanted
                self._is_reading = ended is not None and (ended.is_involved or bool(self._submitter))
            # A period goes to the cell that had the most of it, which may be the one that is still running.
            if ended and since is not None and now - since > max(ended.seconds, _SETTLE_SECONDS):
                ended = None
            answered = self._faults.shield(self._poll, ended, since is None, is_asked_for)
            workers = sum(len(tracker.workers) for tracker in self.trackers.values())
            rest = workers * _SECONDS_A_WORKER + len(self.keys) * _SECONDS_A_KEY
            with self._changed:
                self._read = self._finished = self._begun
                self._is_late, self._is_reading = not answered, False
                self._rest_until = clock.monotonic() + (rest if answered else 1)
                self._changed.notify_all()
            self._faults.shield(self._on_poll)

    def _poll(self, ended: _Ended | None, is_idle: bool, is_asked_for: bool) -> bool:
        """Return whether every scheduler answered."""
        sources = self._find()[:MAX_CLUSTERS]
        self.trackers = {one.address: self.trackers.get(one.address) or Tracker(one) for one in sources}
        may_run_code, uses, sizes = self._may_run_code(), dict[str, ClusterUse](), dict[Hashable, int]()

        def read(tracker: Tracker) -> None:
            is_new = tracker.cluster is None
            if is_new or is_idle:
                tracker.poll(exact=is_asked_for, may_run_code=may_run_code)
            # A reading now could catch the start of the running cell's tasks, so take none in vain.
            if ended and not (ended.is_involved or is_idle or is_new or tracker.is_active or self._submitter):
                uses[tracker.source.address] = tracker.unchanged()
            # What the workers do between cells must not be charged to the next one.
            elif ended or is_new or (is_idle and tracker.is_active):
                uses[tracker.source.address] = tracker.end_period(may_run_code=may_run_code)
            if not (is_new or is_idle):
                tracker.poll(exact=is_asked_for, may_run_code=may_run_code)

        def size(tracker: Tracker) -> None:
            sizes.update(tracker.source.sizes(self.keys))
            tracker.price_trim(may_run_code=may_run_code)

        # Asked first, so that the reading has all that the tasks made if they have ended.
        is_pending = bool(ended or self._submitter) and any(one.has_pending() for one in sources)
        answering = [one for one in self.trackers.values() if _answers(one, read)]
        in_use = {address: use for address, use in uses.items() if use.workers.peak}
        self._charge(ended, in_use, is_pending=is_pending)
        with self._changed:
            self._read, self._is_reading = self._begun, False
            self._changed.notify_all()
        answered = sum(_answers(one, size) for one in answering) == len(self.trackers)
        self.sizes = sizes if answered else {**self.sizes, **sizes}
        return answered

    def _charge(self, ended: _Ended | None, uses: dict[str, ClusterUse], *, is_pending: bool) -> None:
        """Charge a period to its cell. Tasks that outlast a cell, as `persist`'s do, stay that cell's."""
        if not uses:
            return
        if self._submitter and not (ended and ended.is_involved):
            serial, earlier = self._submitter
            joined = earlier | {one: _joined(earlier[one], uses[one]) for one in earlier.keys() & uses}
            if joined != earlier:
                self._on_cell(serial, joined)
            uses = uses | {one: _level(uses[one]) for one in earlier.keys() & uses}
            self._submitter = serial, joined
        elif ended:
            self._submitter = (ended.serial, uses) if ended.has_submitted else None
        if ended:
            self._on_cell(ended.serial, uses)
        if not is_pending:
            self._submitter = None


def _answers(tracker: Tracker, question: Callable[[Tracker], None]) -> bool:
    try:
        question(tracker)
    except Unanswered:
        tracker.cluster = tracker.cluster and replace(tracker.cluster, silent=True)
        return False
    return True


def _joined(first: ClusterUse, second: ClusterUse) -> ClusterUse:
    workers = Span(first.workers.start, second.workers.end, max(first.workers.peak, second.workers.peak))
    highest = max(first.worker_peak, second.worker_peak)
    return ClusterUse(workers=workers, worker_peak=highest, sampled=first.sampled or second.sampled)


def _level(use: ClusterUse) -> ClusterUse:
    return replace(use, workers=Span(*[use.workers.end] * 3))
