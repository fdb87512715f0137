"""What a framework's allocator had to do with a failure on a GPU: its own cap, or fragments."""

from __future__ import annotations

from jupyter_memwatch.libraries.errors import Shortage
from jupyter_memwatch.libraries.torch.cache import defragment
from jupyter_memwatch.model import Gpu, Remedy
from jupyter_memwatch.text import format_size


def cap_of(shortage: Shortage, gpu: Gpu | None) -> int | None:
    """Return the framework's own limit, unless the card was fuller still."""
    cap = shortage.allowed or (gpu.now.limit if gpu else None)
    free = gpu.now.free if gpu and shortage.free is None else shortage.free
    return cap if free is None or free >= (shortage.size or 0) else None


def in_the_pool(shortage: Shortage, gpu: Gpu | None, free: int | None) -> tuple[str, list[Remedy]]:
    causes, remedies = [], []
    if cap := cap_of(shortage, gpu):
        whole = shortage.total or (gpu.total if gpu else None)
        card = f", on a card of {format_size(whole)}" if whole else ""
        causes.append(f"{format_size(cap)} is the framework's own cap{card}.")
        if shortage.allowed:
            code = f"import torch\n\ntorch.cuda.set_per_process_memory_fraction(1.0, {shortage.gpu or 0})"
            remedies.append(Remedy("If the card is yours alone, lift the cap:", code))
    if shortage.cached and shortage.size and shortage.cached + (free or 0) >= shortage.size:
        causes.append(f"torch had {format_size(shortage.cached)} more reserved and unused, but in fragments.")
        remedies.append(defragment())
    return " ".join(causes), remedies
