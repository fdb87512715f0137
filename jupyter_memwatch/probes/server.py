"""What the rest of a Jupyter server holds. JupyterHub's MEM_LIMIT is for all of it, not one kernel."""

from __future__ import annotations

import contextlib

import psutil

from jupyter_memwatch import clock
from jupyter_memwatch.probes.children import Shares, descendants

_SHORTEST_REST, _REST_PER_READING = 0.5, 1000  # seconds; times the reading's own cost


class Server:
    def __init__(self, kernel: int) -> None:
        self._kernel = kernel
        self._top: tuple[str, int | None] | None = None  # with the limit for which it was sought
        self._shares, self._due = Shares(), 0.0
        self.size = 0  # without this kernel and its children

    def members(self, mem_limit: str | None) -> set[int]:
        """Return the others under the limit: the highest ancestor that has it too, and its family."""
        if not mem_limit:
            return set()
        if self._top is None or self._top[0] != mem_limit:
            self._top = mem_limit, _highest_with(self._kernel, mem_limit)
        top = self._top[1]
        return set() if top is None else {top, *descendants(top, without=self._kernel)}

    def refresh(self, mem_limit: str | None, *, quick: bool) -> None:
        if clock.monotonic() >= self._due or not (self._top and self._top[0] == mem_limit):
            started = clock.thread_time()
            self.size = sum(self._shares.read(self.members(mem_limit), quick=quick).values())
            cost = clock.thread_time() - started - self._shares.walked_for
            self._due = clock.monotonic() + max(_SHORTEST_REST, cost * _REST_PER_READING)


def _highest_with(pid: int, mem_limit: str) -> int | None:
    top = None
    with contextlib.suppress(psutil.Error, OSError):
        for parent in psutil.Process(pid).parents():
            if parent.environ().get("MEM_LIMIT") != mem_limit:
                break
            top = parent.pid
    return top
