"""The other processes that hold this machine's RAM and VRAM. It reads every process, so ask on demand."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass

import psutil

from jupyter_memwatch.probes import nvml

_DRIVER_WAIT = 0.5
_LAUNCHERS = {"ipykernel", "ipykernel_launcher", "colab_kernel_launcher"}


@dataclass(frozen=True)
class Neighbour:
    pid: int
    name: str
    is_kernel: bool
    notebook: str | None
    ram: int
    vram: Mapping[str, int]  # by UUID, on the GPUs that we can see


def largest(count: int = 3, *, on_gpu: bool = False) -> tuple[Neighbour, ...]:
    """The `count` largest by RAM. `on_gpu` adds the `count` largest by VRAM, which wakes the card."""
    ours = nvml.process_tree(os.getpid())
    try:
        others = [other for other in psutil.process_iter(["memory_info"]) if other.pid not in ours]
    except OSError:  # /proc is hidden, as under a fake file system
        return ()
    ram = {other.pid: other.info["memory_info"].rss for other in others if other.info["memory_info"]}
    # An id that names no process here is from another namespace, and might well be ours.
    vram = {pid: sizes for pid, sizes in _vram_by_process().items() if pid in ram} if on_gpu else {}
    by_ram = sorted(ram, key=lambda pid: -ram[pid])[:count]
    by_vram = sorted(vram, key=lambda pid: -sum(vram[pid].values()))[:count]
    found = (_describe(pid, ram[pid], vram.get(pid, {})) for pid in dict.fromkeys(by_ram + by_vram))
    return tuple(filter(None, found))


def _describe(pid: int, ram: int, vram: Mapping[str, int]) -> Neighbour | None:
    try:
        process = psutil.Process(pid)
        about = process.as_dict(["name", "cmdline"])
    except psutil.Error:
        return None
    is_kernel = not _LAUNCHERS.isdisjoint(about["cmdline"] or ())
    notebook = None
    if is_kernel:
        with contextlib.suppress(psutil.Error, OSError):  # another user's is private
            notebook = process.environ().get("JPY_SESSION_NAME") or None
    return Neighbour(pid, about["name"] or "unknown", is_kernel, notebook, ram, vram)


def _vram_by_process() -> dict[int, dict[str, int]]:
    cards: list[nvml.Card] = []

    def read() -> None:
        with contextlib.closing(nvml.Driver()) as driver:
            cards.extend(driver.read(os.environ.get("CUDA_VISIBLE_DEVICES")))

    if thread := nvml.in_background(read):
        thread.join(_DRIVER_WAIT)
    held: dict[int, dict[str, int]] = {}
    for card in tuple(cards):
        for pid, size in card.processes.items():
            held.setdefault(pid, {})[card.uuid] = size
    return held
