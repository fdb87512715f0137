"""Estimates what allocators are sitting on."""

from __future__ import annotations

import math
import time

from jupyter_memwatch.heap import pools
from jupyter_memwatch.plans.leads import Idle
from jupyter_memwatch.probes.process import own_memory

_QUICK = 0.003  # seconds


class IdleMeter:
    """Allocators report the same free bytes after they have returned the pages, so this counts from then."""

    def __init__(self) -> None:
        self._malloc_floor = 0
        self._arrow_floor = 0
        self._spare_floor = math.inf
        self._arenas = 0, 0
        self._malloc = pools.Malloc(0, 0, 0)
        self._slow_at: int | None = None

    def note_release(self) -> None:
        malloc, arrow = pools.read_malloc(), pools.read_arrow()
        self._malloc_floor = malloc.free if malloc else 0
        self._arrow_floor = arrow.ever - arrow.in_use if arrow else 0
        self._spare_floor, self._slow_at = math.inf, None

    def read(self, mapped_data: float, *, quick: bool) -> Idle:
        """`mapped_data` is the resident size of the large arrays known to be alive."""
        memory, arrow = own_memory(), pools.read_arrow()
        # Both walk their whole heap, which takes too long after each cell once there are millions of objects.
        if not quick or self._slow_at is None or memory.rss < self._slow_at / 2:
            started = time.thread_time()
            self._malloc, self._arenas = pools.read_malloc() or self._malloc, pools.read_arenas() or (0, 0)
            self._slow_at = memory.rss if time.thread_time() - started > _QUICK else None
        malloc, (arenas, in_arenas) = self._malloc, self._arenas
        self._malloc_floor = min(self._malloc_floor, malloc.free)
        # Whatever the counters say, only what is resident and has no other explanation can come back.
        in_use = malloc.in_use + min(malloc.mapped, mapped_data) + arenas + (arrow.in_use if arrow else 0)
        spare = max(0, int(memory.firm - in_use))
        self._spare_floor = min(self._spare_floor, spare)
        # Arrow's allocator keeps pages for each thread, so it can hold well over the pool's peak.
        in_arrow = min(2 * arrow.peak, 2 * (arrow.ever - self._arrow_floor)) - arrow.in_use if arrow else 0
        # Returned blocks that were used and freed again change no counter, but their pages are back.
        regained = spare - self._spare_floor - abs(malloc.mapped - mapped_data) - max(0, in_arrow)
        in_malloc = min(spare, max(malloc.free - self._malloc_floor, int(min(malloc.free, regained))))
        return Idle(memory.rss, in_malloc, max(0, min(spare - in_malloc, in_arrow)), arenas - in_arenas)
