"""`allocator`: memory that was freed, and that an allocator has kept."""

from __future__ import annotations

import math
from collections.abc import Iterator

from jupyter_memwatch import clock
from jupyter_memwatch.libraries.arrow import ArrowPool, read_arrow_pool
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.probes import malloc
from jupyter_memwatch.probes.process import own_memory
from jupyter_memwatch.rules.base import Claim, Rule, card, offer
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.text import format_size, listing

_QUICK = 0.003  # seconds
_MAPPED_BY_MALLOC = 32 * 2**20
_REBUILD = Remedy("Filter records as you read them, or keep them in arrays or a frame, so that few are made.")
_ALSO = Remedy("This also drops the output history, and a stored traceback that holds data.")


class Allocator(Rule):
    """Allocators report the same free bytes after they have returned the pages, so this counts from then."""

    def __init__(self) -> None:
        self._malloc_floor = self._arrow_floor = 0
        self._spare_floor = math.inf
        self._malloc, self._arenas = malloc.Malloc(0, 0, 0), (0, 0)
        self._slow_at: int | None = None  # the resident size when those two were last slow to read

    def on_release(self) -> None:
        heap, arrow = malloc.read_malloc(), read_arrow_pool()
        self._malloc_floor = heap.free if heap else 0
        self._arrow_floor = arrow.ever - arrow.in_use if arrow else 0
        self._spare_floor, self._slow_at = math.inf, None

    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        memory = own_memory()
        # Both walk their whole heap, which takes too long after each cell once there are millions of objects.
        if not scan.is_quick or self._slow_at is None or memory.rss < self._slow_at / 2:
            started = clock.thread_time()
            self._malloc, self._arenas = malloc.read_malloc() or self._malloc, malloc.read_arenas() or (0, 0)
            self._slow_at = memory.rss if clock.thread_time() - started > _QUICK else None
        # Every process has some, and soon uses it again.
        worth_telling = max(4 * facts.min_bytes, memory.rss // 10)  # so it must be a tenth of the kernel too
        idle = self._idle(scan, memory.firm)
        if (total := sum(idle.values())) >= worth_telling:
            parts = [
                f"{format_size(size)} in {pool}" for pool, size in idle.items() if size >= facts.min_bytes
            ]
            message = f"About {listing(parts)} has been freed, but not returned to the system."
            fixes = [offer("Return freed memory", "free", [], None)]
            yield Claim(card("allocator:caches", message, _ALSO, fixes=fixes, gain=total), _until_next_scan)
        if (spare := self._arenas[0] - self._arenas[1]) >= worth_telling:
            message = f"{malloc.ARENAS_NOTE.format(size=format_size(spare))} New small objects will reuse it."
            yield Claim(card("allocator:arenas", message, _REBUILD, gain=spare), _until_next_scan)

    def _idle(self, scan: Scan, resident: int) -> dict[str, int]:
        heap, arrow = self._malloc, read_arrow_pool() or ArrowPool(0, 0, 0)
        on_host = [node for node in scan.heap.graph.buffers() if node.buffer and not node.buffer.on_gpu]
        mapped_data = sum(node.size for node in on_host if node.size / node.weight >= _MAPPED_BY_MALLOC)
        self._malloc_floor = min(self._malloc_floor, heap.free)
        # Whatever the counters say, only what is resident and has no other explanation can come back.
        in_use = heap.in_use + min(heap.mapped, mapped_data) + self._arenas[0] + arrow.in_use
        spare = max(0, int(resident - in_use))
        self._spare_floor = min(self._spare_floor, spare)
        # Arrow's allocator keeps pages for each thread, so it can hold up to twice what has been freed.
        arrow_freed = arrow.ever - arrow.in_use - self._arrow_floor
        in_arrow = max(0, min(2 * arrow.peak - arrow.in_use, 2 * arrow_freed))
        # Returned blocks that were used and freed again change no counter, but their pages are back.
        regained = spare - self._spare_floor - abs(heap.mapped - mapped_data) - in_arrow
        in_malloc = min(spare, max(heap.free - self._malloc_floor, int(min(heap.free, regained))))
        return {"the C allocator": in_malloc, "Arrow's pool": min(spare - in_malloc, in_arrow)}


def _until_next_scan(now: Facts) -> bool:
    return now.scan is None
