"""Where in overflow the variables of the running code are."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from jupyter_memwatch.heap.nodes import Effort, Root
from jupyter_memwatch.heap.ownership import descendants
from jupyter_memwatch.heap.walk import Roots, walk
from jupyter_memwatch.libraries import adapter_for
from jupyter_memwatch.overflow.ranges import Place, Stored
from jupyter_memwatch.peaks.sizes import Key

_EFFORT = Effort(0.005, sample_size=64, objects=32, arrays=32, exact_pages=2**22, owners=0)


def places_of(values: dict[Key, Any], fences: Collection[int]) -> dict[str, list[Place]]:
    """Give a buffer that several names reach to the first of them."""
    stored, found, seen = Stored(), dict[str, list[Place]](), set[int]()
    roots = [Root(key[1], "variable", values, key) for key in values]
    try:
        with walk(Roots(roots, fences=fences), _EFFORT, adapter_for) as graph:
            for root in filter(graph.roots.__contains__, roots):
                for buffer in (node.buffer for node in descendants([graph.roots[root]])):
                    if buffer and buffer.address and not buffer.on_gpu and buffer.address not in seen:
                        seen.add(buffer.address)
                        found.setdefault(root.label, []).extend(stored.parts(buffer.address, buffer.size))
    finally:
        values.clear()
    return {name: places for name, places in found.items() if places}
