"""The other processes that hold this machine's RAM and VRAM. It reads every process, so ask on demand."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import psutil

from jupyter_memwatch.probes import nvml, process
from jupyter_memwatch.probes.children import Shares
from jupyter_memwatch.probes.kernels import KernelFinder, KernelProcess, looks_like_a_kernel
from jupyter_memwatch.probes.process import counter, read_text
from jupyter_memwatch.probes.server import Server

_DRIVER_WAIT = 0.5


@dataclass(frozen=True)
class Neighbour:
    pid: int
    name: str
    is_kernel: bool
    notebook: str | None
    ram: int
    vram: Mapping[str, int]  # by UUID, on the GPUs that we can see
    is_own_kernel: bool = False  # the user's


def largest(count: int = 3, *, on_gpu: bool = False, in_server: bool = False) -> tuple[Neighbour, ...]:
    """The `count` largest by RAM. `on_gpu` adds the `count` largest by VRAM, which wakes the card.

    The user's kernels count with their children. `in_server` takes only the RAM that is under MEM_LIMIT.
    """
    ours = nvml.process_tree(os.getpid())
    try:
        others = [other for other in psutil.process_iter(["memory_info"]) if other.pid not in ours]
    except OSError:  # /proc is hidden, as under a fake file system
        return ()
    ram = {other.pid: other.info["memory_info"].rss for other in others if other.info["memory_info"]}
    # An id that names no process here is from another namespace, and might well be ours.
    on_cards = vram_by_process(os.environ.get("CUDA_VISIBLE_DEVICES")) if on_gpu else {}
    vram = {pid: Counter(sizes) for pid, sizes in on_cards.items() if pid in ram}
    if in_server:
        members = Server(os.getpid()).members(os.environ.get("MEM_LIMIT"))
        ram = {pid: size * (pid in members) for pid, size in ram.items()}
    families = {one: family for one, family in KernelFinder().families().items() if one.pid in ram}
    shares = Shares().read([pid for family in families.values() for pid in family], quick=True)
    for kernel, family in families.items():
        for pid in family:
            ram[kernel.pid] += shares.get(pid, 0) * bool(ram.pop(pid, 0))
            if pid in vram:
                vram[kernel.pid] = vram.get(kernel.pid, Counter()) + vram.pop(pid)
    by_ram = sorted(ram, key=lambda pid: -ram[pid])[:count]
    by_vram = sorted(vram, key=lambda pid: -sum(vram[pid].values()))[:count]
    own = {kernel.pid: kernel for kernel in families}
    found = (
        _describe(pid, own.get(pid), ram[pid], vram.get(pid, {})) for pid in dict.fromkeys(by_ram + by_vram)
    )
    return tuple(filter(None, found))


def _describe(pid: int, own: KernelProcess | None, ram: int, vram: Mapping[str, int]) -> Neighbour | None:
    try:
        about = psutil.Process(pid).as_dict(["name", "cmdline"])
    except psutil.Error:
        return None
    is_kernel = own is not None or looks_like_a_kernel(about["cmdline"] or ())
    notebook = own.notebook if own else None
    return Neighbour(pid, about["name"] or "unknown", is_kernel, notebook, ram, dict(vram), own is not None)


def vram_by_process(visible_devices: str | None) -> dict[int, dict[str, int]]:
    cards: list[nvml.Card] = []

    def read() -> None:
        with contextlib.closing(nvml.Driver()) as driver:
            cards.extend(driver.read(visible_devices))

    if thread := nvml.in_background(read):
        thread.join(_DRIVER_WAIT)
    held: dict[int, dict[str, int]] = {}
    for card in tuple(cards):
        for pid, size in card.processes.items():
            held.setdefault(_process_of(pid), {})[card.uuid] = size
    return held


def _process_of(listed: int) -> int:
    """Some drivers list a process under the id of one of its threads."""
    try:
        return counter(read_text(f"{process.PROC}/{listed}/status"), "Tgid") or listed
    except OSError:
        return listed
