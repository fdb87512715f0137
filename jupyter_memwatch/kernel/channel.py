"""Pushes the journal to one view over the kernel's own connection."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from jupyter_memwatch.codec import to_plain
from jupyter_memwatch.feed import Update

# A new view misses what was sent before it was drawn, and its hello waits behind a running cell.
# So until the hello arrives, this many pushes carry the whole history.
_WHOLE_PUSHES = 12


class Channel:
    def __init__(self, read: Callable[[str], Update], send: Callable[[dict[str, Any]], object]) -> None:
        self._read, self._send = read, send
        self._cursor = ""
        self._whole_pushes_left = _WHOLE_PUSHES
        self._lock = threading.Lock()

    def greet(self) -> None:
        with self._lock:
            self._cursor, self._whole_pushes_left = "", 0
        self.push()

    def push(self) -> None:
        with self._lock:
            update = self._read("" if self._whole_pushes_left else self._cursor)
            self._cursor, self._whole_pushes_left = update.cursor, max(self._whole_pushes_left - 1, 0)
            self._send({"type": "update", "update": to_plain(update)})
