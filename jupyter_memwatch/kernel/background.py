"""The thread that beats while a cell runs, and the pushing of updates to a view."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from jupyter_memwatch.codec import to_plain
from jupyter_memwatch.messages import Update
from jupyter_memwatch.probes.process import Slowness

BEAT_SECONDS = 0.5
_LEVEL_WITHIN, _MOST_SKIPPED = 8 * 2**20, 1
# A new view misses what was sent before it was drawn, and its hello waits behind a running cell.
# So until the hello arrives, these pushes carry the whole history, which is too costly to send each time.
_WHOLE_PUSHES = {1, 2, 4, 8, 16}


class BackgroundThread:
    """It sleeps unless it has been woken."""

    def __init__(self, beat: Callable[[], bool]) -> None:
        """`beat` returns whether it wants to be called again."""
        self._beat = beat
        self._beats_left, self._skipped, self._pace = 0, 0, 1
        self._level: int | None = None  # at the last whole beat
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="memwatch-ticker", daemon=True)
        self._thread.start()

    def wake(self, beats: int = 1) -> None:
        self._beats_left, self._level, self._pace = max(self._beats_left, beats), None, 1
        if not self._woken.is_set():  # far cheaper than setting it again
            self._woken.set()

    def may_skip(self, level: int | None) -> bool:
        """While memory stays level there is little to judge or to show, so skip every other, slower beat."""
        before = self._level
        is_level = level is not None and before is not None and abs(level - before) < _LEVEL_WITHIN
        self._pace = 2 if is_level else 1
        if is_level and self._skipped < _MOST_SKIPPED:
            self._skipped += 1
            return True
        self._level, self._skipped = level, 0
        return False

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()
        self._thread.join(timeout=2)

    def _run(self) -> None:
        slowness = Slowness()
        while self._woken.wait() and not self._stopped.wait(BEAT_SECONDS * self._pace * slowness.read()):
            self._woken.clear()
            self._beats_left -= 1
            if self._beat() or self._beats_left > 0 or self._stopped.is_set():
                self._woken.set()


class Channel:
    """Pushes the journal to a view over the kernel's own connection.

    Colab can lose what is sent while the kernel is idle. So each push has a number and names the one that
    it follows, and a view that sees a gap asks for all since the last that it got.
    """

    def __init__(self, read: Callable[[str], Update], send: Callable[[dict[str, Any]], object]) -> None:
        self._read, self._send = read, send
        self._number, self._cursor = 0, ""
        self._beats, self._greeted = 0, False
        self._promised_more = False
        self._has_skipped_a_cell = False  # since the last push
        self._lock = threading.Lock()

    def greet(self, number: int = 0, cursor: str = "") -> None:
        """Answer a view that has all up to that push."""
        with self._lock:
            self._greeted = True
            self._push_after(number, cursor)

    def push(self) -> bool:
        """Return whether another push is promised. That spares each of a run of quick cells its own."""
        with self._lock:
            self._beats += 1
            is_whole = self._beats in _WHOLE_PUSHES and not self._greeted
            self._push_after(self._number, "" if is_whole else self._cursor, more=self._has_skipped_a_cell)
            return self._promised_more

    def push_before_idle(self, *, has_news: bool) -> None:
        """Push, and promise a further push, which the view asks for if none comes."""
        with self._lock:
            self._has_skipped_a_cell = self._promised_more and not has_news
            if not self._has_skipped_a_cell:
                self._push_after(self._number, self._cursor, more=True)

    def _push_after(self, number: int, cursor: str, *, more: bool = False) -> None:
        update = self._read(cursor)
        self._number, self._cursor, self._promised_more = self._number + 1, update.cursor, more
        self._has_skipped_a_cell = False
        place = {"number": self._number, "after": number, "more": more}
        self._send({"type": "update", "update": to_plain(update), **place})
