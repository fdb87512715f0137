"""The kernel's side of the guard: its size and its ceiling. guard.py has the sampler's side."""

from __future__ import annotations

import math
import sys

from jupyter_memwatch import clock
from jupyter_memwatch.probes.limits import Limits
from jupyter_memwatch.recorder.ceiling import Ceiling
from jupyter_memwatch.recorder.guard import room_left


class KernelGuard:
    def __init__(self, limits: Limits) -> None:
        self.size: int | None = None  # None while the guard is off
        self.is_hard = False
        self.ceiling = Ceiling(self.room)
        # These two describe the last cell to end.
        self.message: str | None = None  # why the sampler interrupted it
        self.ended_under_ceiling = False
        self._limits = limits
        self._most_allowed = (-math.inf, 0)  # when it was worked out, and the size

    def set(self, size: int | None, *, hard: bool) -> None:
        self.size, self._most_allowed = size, (-math.inf, 0)
        self.is_hard = hard and size is not None and sys.platform == "linux"
        if self.is_hard:
            self.ceiling.install()
        else:
            self.ceiling.remove()

    def room(self, used: int) -> int:
        """Return how much more a kernel of this size may take. The limits are read once a second at most."""
        read_at, most = self._most_allowed
        if clock.monotonic() - read_at > 1:
            most = used + room_left(used, self.size or 0, self._limits.read(used, None))
            self._most_allowed = clock.monotonic(), most
        return most - used

    def place_ceiling(self, used: int, *, lifted: bool) -> bool:
        """Set or lift the ceiling. Return whether the user has changed their own RLIMIT_DATA meanwhile."""
        own_limit = self.ceiling.own_limit
        if lifted:
            self.ceiling.lift()
        else:
            self.ceiling.set(used)
        return self.ceiling.own_limit != own_limit

    def end_cell(self) -> None:
        self.ended_under_ceiling = self.ceiling.is_set
        self.ceiling.lift()
