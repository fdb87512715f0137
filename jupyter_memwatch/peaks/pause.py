"""Keeps the main thread from noticing that another thread holds its objects.

An extra reference makes `ndarray.resize` fail, changes what pandas warns about, and delays a `del`.
Holding the GIL doesn't hide it, since the GIL is handed over every few milliseconds and in every system
call. So the main thread is asked to wait, in the way that Python asks it to run a signal handler.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from operator import methodcaller

from jupyter_memwatch.clock import sleep
from jupyter_memwatch.unpatched import os

_LONGEST_PAUSE = 0.5  # in case the main thread holds a lock that we need
_TRIES, _SECONDS_A_TRY = 4, 0.0002

_locks: list[threading.Lock] = []  # the one that the main thread is to wait for, until it starts to


class _Gate:
    """Testing its truth waits for the lock, and gives False, which a pending call must return.

    It is made of built-ins so that no frame of ours runs in the main thread, where a debugger would step
    into it. An interrupt ends the wait and reaches the user's code as usual.
    """

    __bool__ = map(
        callable, map(methodcaller("acquire", timeout=_LONGEST_PAUSE), iter(_locks.pop, None))
    ).__next__


_GATE = _Gate()
_IS_TRUE = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)
_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
# A call may still be pending when this module is reloaded or torn down.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_GATE))


@contextmanager
def main_thread_paused() -> Iterator[bool]:
    """Gives whether it is waiting already. If not, it is in native code, and will wait soon after that."""
    lock = threading.Lock()
    with lock:
        is_asked = _ask_to_wait(lock)
        for _ in range(_TRIES):
            if _locks:
                sleep(_SECONDS_A_TRY)
        yield is_asked and not _locks


def _ask_to_wait(lock: threading.Lock) -> bool:
    try:
        _locks[0] = lock  # the last request is still pending
    except IndexError:
        _locks.append(lock)
        if _add_pending_call(_IS_TRUE, id(_GATE)) != 0:
            _locks.clear()
            return False
    return True


def _release_child() -> None:
    """A child that is forked during a look has no thread to end it."""
    if _locks:
        _locks[0] = threading.Lock()


os.register_at_fork(after_in_child=_release_child)
