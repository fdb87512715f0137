"""Our one thread in the kernel. It sleeps unless it has been woken."""

from __future__ import annotations

import threading
from collections.abc import Callable

BEAT_SECONDS = 0.5


class Ticker:
    def __init__(self, beat: Callable[[], bool]) -> None:
        """`beat` returns whether it wants to be called again."""
        self._beat = beat
        self._beats_left = 0
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="memwatch-ticker", daemon=True)
        self._thread.start()

    def wake(self, beats: int = 1) -> None:
        self._beats_left = max(self._beats_left, beats)
        self._woken.set()

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()
        self._thread.join(timeout=2)

    def _run(self) -> None:
        while self._woken.wait() and not self._stopped.wait(BEAT_SECONDS):
            self._woken.clear()
            self._beats_left -= 1
            if self._beat() or self._beats_left > 0 or self._stopped.is_set():
                self._woken.set()
