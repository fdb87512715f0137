"""The tracker's thread. It sleeps while no cell runs."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import closing

from jupyter_memwatch import clock
from jupyter_memwatch.peaks.pace import STEADY
from jupyter_memwatch.probes.process import ProcessMemory, Slowness

_LINGER = 0.2  # seconds that it stays up after a statement, so that a run of cells wakes it once
_LATE = 0.004  # beyond the interpreter's switch interval


class Poller:
    def __init__(self, look: Callable[[ProcessMemory], float | None]) -> None:
        """`look` returns the seconds until it wants to be called again, or None if nothing is running."""
        self._look = look
        self._thread: threading.Thread | None = None
        self._alarm = threading.Lock()  # released to wake the thread; an Event would cost ten times as much
        self._is_asleep = self._was_woken = False
        self._due = 0.0

    def start(self) -> None:
        self._alarm = threading.Lock()
        self._alarm.acquire()
        self._thread = threading.Thread(target=self._run, name="memwatch-peaks", daemon=True)
        # As ipykernel marks its own threads, so that debugpy neither traces nor suspends them.
        vars(self._thread).update(pydev_do_not_trace=True, is_pydev_daemon_thread=True)
        self._thread.start()

    def stop(self) -> None:
        thread, self._thread = self._thread, None
        if thread:
            self._ring()
            thread.join(timeout=2)

    def wake(self) -> None:
        self._was_woken = True
        if self._is_asleep:
            self._ring()

    def is_late(self) -> bool:
        """Whether the main thread has kept the GIL for long since this was last asked, sleep apart."""
        due, self._due = self._due, clock.monotonic()
        return self._due - due > sys.getswitchinterval() + _LATE

    def _ring(self) -> None:
        self._is_asleep = False
        if self._alarm.locked():
            self._alarm.release()

    def _run(self) -> None:
        sys.settrace(None)
        sys.setprofile(None)
        thread, alarm = threading.current_thread(), self._alarm
        interval, busy_at, slowness = 0.0, clock.monotonic(), Slowness()
        with closing(ProcessMemory()) as gauge:
            while self._thread is thread:
                # From the last reading: the GIL may have been lost at any time since.
                self._due = self._due + interval if interval else clock.monotonic() + STEADY
                alarm.acquire(timeout=interval or STEADY)
                interval = (self._look(gauge) or 0) * slowness.read()
                if interval or self._was_woken:
                    busy_at, self._was_woken = clock.monotonic(), False
                elif clock.monotonic() - busy_at > _LINGER:
                    self._is_asleep = True
                    if not self._was_woken and self._thread is thread:
                        alarm.acquire()
                    self._is_asleep = False
