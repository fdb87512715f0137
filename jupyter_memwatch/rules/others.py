"""Who else holds the memory that this kernel is short of."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePath

from jupyter_memwatch.model import Command, Gpu, Ram, Remedy
from jupyter_memwatch.probes.neighbours import Neighbour
from jupyter_memwatch.text import format_size, listing

_MUCH = 0.2  # of the whole is held by all others together
_NOTABLE = 0.05  # of the whole is held by one process


def others_in_ram(ram: Ram) -> int:
    """Return what the rest of the machine, container or server holds, if that is much."""
    if ram.limit is None or ram.available is None or ram.limit_source not in ("host", "cgroup", "MEM_LIMIT"):
        return 0
    others = ram.limit - ram.available - ram.rss - (ram.children or 0)
    return others if others >= _MUCH * ram.limit else 0


def others_in_vram(gpu: Gpu, neighbours: Sequence[Neighbour] = ()) -> int:
    now = gpu.now
    if gpu.total is None or now.device is None or gpu.unified:
        return 0
    # Where the driver hides our own share, only what it shows of others is certain.
    named = sum(neighbour.vram.get(gpu.uuid, 0) for neighbour in neighbours)
    others = named if now.process is None else now.device - now.process
    return others if others >= _MUCH * gpu.total else 0


def describe_others(neighbours: Sequence[Neighbour], ram: Ram, gpu: Gpu | None, *, on_gpu: bool) -> str:
    """Say who else holds the GPU's memory, or the RAM; return "" if they hold little."""
    others, whole, sizes = 0 if on_gpu else others_in_ram(ram), ram.limit, [one.ram for one in neighbours]
    if on_gpu and gpu is not None:
        others, whole = others_in_vram(gpu, neighbours), gpu.total
        sizes = [neighbour.vram.get(gpu.uuid, 0) for neighbour in neighbours]
    if not others:
        return ""
    ranked = sorted(zip(sizes, neighbours, strict=True), key=lambda pair: -pair[0])[:3]
    least = _NOTABLE * (whole or 0)
    named = [f"{_name(one)} with {format_size(size)}" for size, one in ranked if size >= least]
    return f"Other processes hold {format_size(others)}{f', above all {listing(named)}' if named else ''}."


def remedy_for_others(neighbours: Sequence[Neighbour]) -> Remedy:
    if any(neighbour.is_own_kernel for neighbour in neighbours):
        text = "Closing a notebook's tab leaves its kernel running. Shut down those that you no longer need."
        return Command("kernels").remedy(text)
    return Remedy("Close the programs that are yours and that you don't need, or wait for them to finish.")


def _name(neighbour: Neighbour) -> str:
    if neighbour.notebook:
        return f"the kernel of {PurePath(neighbour.notebook).name} (pid {neighbour.pid})"
    return f"{'another kernel' if neighbour.is_kernel else neighbour.name} (pid {neighbour.pid})"
