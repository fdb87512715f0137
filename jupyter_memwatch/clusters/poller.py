"""The thread that talks to schedulers. A cell only leaves it notes, and never waits for it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from jupyter_memwatch import clock
from jupyter_memwatch.clusters.source import Source, Unanswered
from jupyter_memwatch.clusters.tracker import Tracker
from jupyter_memwatch.errors import Faults
from jupyter_memwatch.model import ClusterUse

MAX_CLUSTERS = 8

_BUSY_SECONDS, _IDLE_SECONDS = 0.5, 1.0
_SECONDS_A_WORKER = 0.008  # the least rest between polls; decoding a worker's entry takes about 1% of it
_SECONDS_A_KEY = 0.00002  # and likewise for each result whose size is followed
_SETTLE_SECONDS = 0.15  # for what a cell deleted to leave the workers
_TRIVIAL_SECONDS = 0.02  # a shorter cell has waited for no task


class _Ended(NamedTuple):
    serial: int
    seconds: float
    has_submitted: bool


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
        self._begun = self._wanted = self._finished = 0  # polls
        self._is_stopped = self._is_late = False
        threading.Thread(target=self._run, name="memwatch-clusters", daemon=True).start()

    def begin_cell(self) -> None:
        with self._changed:
            self._running_since = clock.monotonic()
            follows_work = self._ended and self._ended.seconds >= _TRIVIAL_SECONDS
            self._poll_in(0 if follows_work else _BUSY_SECONDS)

    def end_cell(self, serial: int, seconds: float, *, has_submitted: bool = True) -> None:
        with self._changed:
            self._running_since = None
            ended = filter(None, (self._ended, _Ended(serial, seconds, has_submitted)))
            self._ended = max(ended, key=lambda one: (one.has_submitted, one.seconds))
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
            # A period goes to the cell that had the most of it, which may be the one that is still running.
            if ended and since is not None and now - since > max(ended.seconds, _SETTLE_SECONDS):
                ended = None
            answered = self._faults.shield(self._poll, ended, since is None, is_asked_for)
            workers = sum(len(tracker.workers) for tracker in self.trackers.values())
            rest = workers * _SECONDS_A_WORKER + len(self.keys) * _SECONDS_A_KEY
            with self._changed:
                self._finished, self._is_late = self._begun, not answered
                self._rest_until = clock.monotonic() + (rest if answered else 1)
                self._changed.notify_all()
            self._faults.shield(self._on_poll)

    def _poll(self, ended: _Ended | None, is_idle: bool, is_asked_for: bool) -> bool:
        """Return whether every scheduler answered."""
        sources = self._find()[:MAX_CLUSTERS]
        self.trackers = {one.address: self.trackers.get(one.address) or Tracker(one) for one in sources}
        uses, sizes, answered = {}, dict[Hashable, int](), True
        may_run_code = self._may_run_code()
        for address, tracker in self.trackers.items():
            try:
                is_new = tracker.cluster is None
                if is_new or is_idle:
                    tracker.poll(exact=is_asked_for, may_run_code=may_run_code)
                # A reading now could catch the start of the running cell's tasks, so take none in vain.
                if ended and not (ended.has_submitted or is_idle or is_new or tracker.is_active):
                    uses[address] = tracker.unchanged()
                # What the workers do between cells must not be charged to the next one.
                elif ended or is_new or (is_idle and tracker.is_active):
                    uses[address] = tracker.end_period(may_run_code=may_run_code)
                if not (is_new or is_idle):
                    tracker.poll(exact=is_asked_for, may_run_code=may_run_code)
                sizes |= tracker.source.sizes(self.keys)
                tracker.price_trim(may_run_code=may_run_code)
            except Unanswered:
                answered = False
                tracker.cluster = tracker.cluster and replace(tracker.cluster, silent=True)
        uses = {address: use for address, use in uses.items() if use.workers.peak}
        if ended and uses:
            self._on_cell(ended.serial, uses)
        self.sizes = sizes if answered else {**self.sizes, **sizes}
        return answered
