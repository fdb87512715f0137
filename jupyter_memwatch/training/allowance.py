"""How much processor time may go on measuring runs and epochs that are too quick to measure each one."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from jupyter_memwatch import clock

_SHARE = 0.0015  # of the training thread's processor time
_CREDIT = 0.002  # seconds, with which each statement starts
_LONGEST_WAIT = 2  # seconds; a thread that waits for data or a GPU earns little


class Allowance:
    def __init__(self) -> None:
        self._thread: int | None = None
        self._earned_at = 0.0  # the thread's processor time at which it is in credit again
        self._spent_at = 0.0
        # It is spent at least until then. The wall clock is far cheaper to read, and never runs slower.
        self.spent_until = 0.0

    @property
    def is_spent(self) -> bool:
        if (now := clock.monotonic()) < self.spent_until:
            return True
        self.spent_until = min(now + self._earned_at - clock.thread_time(), self._spent_at + _LONGEST_WAIT)
        return now < self.spent_until

    def renew(self) -> None:
        self._thread, self.spent_until = None, 0.0

    def follow_this_thread(self) -> None:
        """Each thread has a clock of its own, so another one starts afresh."""
        if threading.get_ident() != self._thread:
            self._thread, self._earned_at = threading.get_ident(), -_CREDIT / _SHARE
            self.spent_until = 0.0

    @contextmanager
    def spending(self) -> Iterator[None]:
        started = clock.thread_time()
        yield
        if threading.get_ident() == self._thread:
            now, self._spent_at = clock.thread_time(), clock.monotonic()
            self._earned_at = max(self._earned_at, now - _CREDIT / _SHARE) + (now - started) / _SHARE
