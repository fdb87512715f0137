"""What the kernel does near its limit: nothing, stop the cell, or use the disk.

This gives the C library its figures. guard.py has the sampler's side, which interrupts.
"""

from __future__ import annotations

import math

from jupyter_memwatch import clock
from jupyter_memwatch.model import NearLimit
from jupyter_memwatch.overflow import library
from jupyter_memwatch.overflow.family import Family
from jupyter_memwatch.overflow.folder import kept_free_in
from jupyter_memwatch.probes.limits import Limit, Limits, last_reserve
from jupyter_memwatch.probes.process import own_memory
from jupyter_memwatch.recorder.guard import room_left
from jupyter_memwatch.unpatched import os

_SHARE_OF_LIMIT = 0.5  # the rest holds the pages of overflow that are in use
_SHARE_OF_WHAT_IS_LEFT = 0.7  # by other processes under the same limit
_RESCUE_MARGIN = 64 * 2**20  # more than a call can write between two looks


class Protection:
    def __init__(self, limits: Limits) -> None:
        self.mode: NearLimit = "off"
        self.size: int | None = None  # where a cell is interrupted; under overflow, only once that is stuck
        self.is_for_whole_run = False  # as `jupyter memwatch run --overflow` promises
        self.own_limit: int | None = None  # a size that was given to the guard, which overflow respects too
        self.problem: str | None = None  # for the view
        # These two describe the last cell to end.
        self.message: str | None = None  # why the sampler interrupted it
        self.refused = 0  # the size of a request that the library refused
        self._limits = limits
        self._family: Family | None = None
        self._most: int | None = None  # of RAM, whatever the limits leave
        self._refuse_above = 0
        self._read_at = -math.inf

    @property
    def budget(self) -> int | None:
        """The RAM past which overflow begins, if it is on."""
        return self._family.budget if self._family and self.mode == "disk" else None

    @property
    def is_disk_full(self) -> bool:
        return bool(self._family and self._family.is_disk_full)

    @property
    def kept_free(self) -> int:
        return self._family.kept_free if self._family else 0

    def stop_cells(self, size: int, family: Family | None, folder: str | None) -> None:
        """With no family, only the sampler guards. The folder takes what a call writes before it stops."""
        most = max(size, own_memory().firm) + max(_RESCUE_MARGIN, size // 10)
        self._set("stop", size, most, family, folder)

    def use_disk(self, size: int, budget: int | None, family: Family, folder: str) -> None:
        self._set("disk", size, budget, family, folder)

    def turn_off(self) -> None:
        self.own_limit = None
        self._set("off", None, None, None, None)

    def begin_statement(self, *, may_refuse: bool) -> None:
        if self._family:
            self.refresh()
            self._family.refuse_above = self._refuse_above if may_refuse else 0

    def end_cell(self) -> None:
        self.refused = self._family.refused if self._family else 0
        if self._family:
            self._family.refused = self._family.refuse_above = 0

    def refresh(self) -> None:
        """Follow the limits, which other processes fill too. They are read once a second at most."""
        if (family := self._family) is None or clock.monotonic() - self._read_at < 1:
            return
        self._read_at = clock.monotonic()
        used = own_memory().firm + sum(one.ram for one in family.living() if one.pid != os.getpid())
        limits = self._limits.read(used, os.environ.get("MEM_LIMIT"))
        if self.mode == "disk":
            own = [int(self.own_limit * _SHARE_OF_LIMIT)] if self.own_limit else []
            family.budget = self._most or min([*own, *(_overflow_budget(used, limit) for limit in limits)])
            return
        self._refuse_above = max(1, used + room_left(used, self.size or 0, limits))
        if family.refuse_above:
            family.refuse_above = self._refuse_above
        if family.folder:
            killing = (limit for limit in limits if not limit.source.startswith("RLIMIT"))
            family.budget = min(self._most or 0, *(_rescue_budget(used, limit) for limit in killing))

    def _set(
        self, mode: NearLimit, size: int | None, most: int | None, family: Family | None, folder: str | None
    ) -> None:
        if "disk" in (mode, self.mode):
            library.pass_on(Family.current_id if mode == "disk" else None)
        if self._family:
            self._family.refuse_above = 0
            if not (family and folder):
                self._family.budget = -1
        self.mode, self.size, self._most, self._family = mode, size, most, family
        self._refuse_above, self._read_at, self.problem = 0, -math.inf, None
        if family:
            family.kept_free = kept_free_in(folder) if folder else 0
            has_moved = family.folder != os.fsencode(folder or "")
            family.folder, family.is_rescue = os.fsencode(folder or ""), mode == "stop"
            family.folder_serial += has_moved
            family.is_disk_full = family.is_stuck = False
            self.refresh()
            library.watch()


def _overflow_budget(used: int, limit: Limit) -> int:
    return int(min(limit.size * _SHARE_OF_LIMIT, (used + limit.headroom) * _SHARE_OF_WHAT_IS_LEFT))


def _rescue_budget(used: int, limit: Limit) -> int:
    margin = max(last_reserve(limit.size), min(limit.size // 10, _RESCUE_MARGIN))
    return max(0, used + limit.headroom - margin)
