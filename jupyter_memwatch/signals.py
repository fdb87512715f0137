"""Keeps an interrupt out of work that must not be left half done."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def signals_deferred(*only: int) -> Iterator[None]:
    """Hold back Python's signal handlers, and so KeyboardInterrupt, until the block has ended.

    Given signal numbers, it holds back only those.
    A signal mask won't do: another thread would receive the signal, and the main one still run its handler.
    """
    if threading.current_thread() is not threading.main_thread():
        yield  # handlers only ever run on the main thread
        return
    arrived: dict[int, None] = {}
    try:
        with ExitStack() as restore:
            # SIGINT is swapped first and put back last, so that it can't interrupt the swapping.
            for number in sorted(only or signal.valid_signals(), key=lambda number: number != signal.SIGINT):
                if callable(handler := signal.getsignal(number)):
                    restore.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, frame: arrived.setdefault(number))
            yield
    finally:
        for pending in arrived:
            signal.raise_signal(pending)
