"""Steps that must not be interrupted."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Python's signal handlers, and so KeyboardInterrupt, run when the block has ended.

    Masking signals doesn't do this: any other thread still receives them for the main one.
    """
    if threading.current_thread() is not threading.main_thread():
        yield  # handlers only ever run on the main thread
        return
    arrived: dict[int, None] = {}
    try:
        with ExitStack() as restore:
            # SIGINT is swapped first and put back last, so that it can't strike among the others.
            for number in sorted(signal.valid_signals(), key=lambda number: number != signal.SIGINT):
                if callable(handler := signal.getsignal(number)):
                    restore.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, frame: arrived.setdefault(number))
            yield
    finally:
        for pending in arrived:
            signal.raise_signal(pending)
