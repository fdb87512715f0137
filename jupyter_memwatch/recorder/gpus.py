"""The kernel's own view of its GPUs. The driver is asked on a thread, and waited for only briefly.

An open driver keeps a laptop's card awake. So until the kernel uses a GPU, the driver is opened only
to list the cards and when the user asks, and the figures are otherwise unknown.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import astuple, replace
from functools import partial

from jupyter_memwatch import clock
from jupyter_memwatch.model import NO_VRAM, Gpu, GpuReading
from jupyter_memwatch.probes import allocators, cuda, nvml
from jupyter_memwatch.recorder.curve import GpuFigures, Row
from jupyter_memwatch.recorder.live_vram import PeakBounds, added_up, peak_between
from jupyter_memwatch.recorder.visible_devices import VisibleDevices
from jupyter_memwatch.unpatched import os

CELL_WAIT = 0.1  # the most that a cell waits for the driver, and it waits only for one known to be quick
ON_DEMAND_WAIT = 1.0

_RETRY_SECONDS = 30  # after a driver has refused to start
_RECENT_SECONDS = 10  # a driver that is slow to start answers one request in time for the next
_MPS = "mps"  # stands for the UUID of Apple's GPU


class GpuWatch:
    def __init__(self, changed: Callable[[], None]) -> None:
        """`changed` is called on the driver's thread when the list of GPUs has changed."""
        self._changed = changed
        self._answered = threading.Event()
        self._answered.set()
        self._driver = nvml.Driver()
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._cards: list[nvml.Card] = []
        self._newest: tuple[float, dict[str, GpuReading]] = (0.0, {})
        self._requested: tuple[float, dict[str, GpuReading]] = (0.0, {})  # `_newest`, were the GPU in use
        self.live: dict[str, GpuReading] = {}  # what the frameworks said last
        self._usages: dict[int, list[allocators.Usage]] = {}  # by CUDA's index
        self.visible = VisibleDevices()
        self._has_asked_torch = self._knows_order = False
        self._asked_for: str | None = None
        self.in_use = False  # the kernel or a child has used a GPU
        self.keep_open = False
        self.cost = 0.0  # of the last reading, in seconds

    @property
    def absent(self) -> bool:
        return self._driver.absent and not allocators.torch_mps_started()

    @property
    def has_unread_card(self) -> bool:
        """Apple's GPU comes to light in a scan, after the cell's last reading."""
        return allocators.torch_mps_started() and not self.live

    @property
    def is_outdated(self) -> bool:
        """Whether the list of GPUs is yet to come, or has changed."""
        return not self._newest[0] or self.visible.setting != self._asked_for

    def refresh(self, wait: float, *, on_request: bool = False) -> None:
        """Ask the driver. A reading that is not in by then still counts when it comes."""
        is_resting = self._driver.problem and clock.now() - self._newest[0] < _RETRY_SECONDS
        if self._driver.absent or is_resting:
            return
        deadline = clock.monotonic() + (wait if self.cost < wait else 0)
        self._answered.wait(deadline - clock.monotonic())  # a reading in flight was asked for too early
        self._ask(partial(self._read, on_request=on_request))
        if not self._answered.wait(deadline - clock.monotonic()):
            self.cost = max(self.cost, wait)

    def close(self) -> None:
        self.keep_open = False  # so a reading that outlasts our wait closes the driver itself
        allocators.release_counters()
        self._join()
        if self._driver.is_open and self._answered.is_set():
            self._ask(self._driver.close)
            self._join()

    def read_live(self, *, reset: bool = False) -> dict[str, PeakBounds]:
        """Ask the frameworks. Return each card's peak since the last call, or since the last with `reset`."""
        if not self._cards and allocators.torch_mps_started():
            self._cards = [nvml.Card(_MPS, "Apple GPU", allocators.mps_size(), None, None, {}, unified=True)]
        if reset:
            allocators.take_over_counters()
        before, self._usages = self._usages, {}
        # The library that we ask may open the device too, and that starts nothing.
        has_driver = bool(self._newest[0]) and not (self._driver.absent or self._driver.problem)
        may_check = has_driver and (self.in_use or not self._driver.is_open)
        self.visible.look(is_started=bool(before), may_check=may_check)
        for usage in allocators.read(reset=reset):
            self._usages.setdefault(usage.index, []).append(usage)
        if self._usages and self._cards and not self._has_asked_torch and allocators.torch_cuda_started():
            self._has_asked_torch, uuids = True, allocators.torch_uuids()
            self._knows_order = bool(uuids) and self._driver.knows(uuids)
            if self._knows_order and uuids != [card.uuid for card in self._cards]:
                self.visible.correct(uuids)
        cards = {index: card.uuid for index, card in enumerate(self._cards) if index in self._usages}
        self.live = {uuid: added_up(self._usages[index]) for index, uuid in cards.items()}
        if own := self.live.get(_MPS):  # Metal's figure is the whole process's, and we have no other
            self.live[_MPS] = replace(own, process=own.reserved)
        if not self.in_use and (self.live or (self._cards and cuda.is_loaded_on_windows())):
            self.in_use = True
        return {uuid: peak_between(before.get(at, ()), self._usages[at]) for at, uuid in cards.items()}

    def is_read_since(self, moment: float) -> bool:
        return self._newest[0] >= moment

    def for_sampler(self) -> dict[str, GpuFigures] | None:
        return {uuid: astuple(own) for uuid, own in self.live.items()} if self.in_use else None

    def see(self, row: Row) -> None:
        """Take the sampler's reading if it is newer than ours."""
        if row.gpus and row.gpus_t > self._newest[0] and row.gpus.keys() == self._newest[1].keys():
            self._newest = row.gpus_t, row.readings()
            self._note_use(self._newest[1])

    def readings(self, *, on_request: bool = False) -> dict[str, GpuReading]:
        is_recent = on_request and not self.in_use and clock.now() - self._requested[0] < _RECENT_SECONDS
        readings = dict(self._requested[1] if is_recent else self._newest[1])
        for uuid, own in self.live.items():
            driver = readings.get(uuid, own)
            readings[uuid] = replace(own, device=driver.device, process=driver.process, free=driver.free)
        return readings

    def gpus(self, *, on_request: bool = False) -> tuple[Gpu, ...]:
        now = self.readings(on_request=on_request)
        return tuple(
            Gpu(
                uuid=card.uuid,
                name=card.name,
                total=card.total,
                index=index,
                now=now.get(card.uuid, GpuReading()),
                unified=card.unified,
                lost=card.lost,
                idle=not self.in_use,
            )
            for index, card in enumerate(self._cards)
        )

    def problems(self) -> list[str]:
        lost = (card for card in self._cards if card.lost)
        problems = [f"{card.name} ({card.uuid}) no longer answers its driver." for card in lost]
        if self._driver.problem:
            problems.append(f"{NO_VRAM}: {self._driver.problem}.")
        if self._driver.order_is_a_guess() and not self._knows_order:
            problems.append(
                "The GPUs are of different models, so CUDA may number them otherwise than shown. "
                "Set CUDA_DEVICE_ORDER=PCI_BUS_ID before importing a framework."
            )
        return problems

    def _ask(self, job: Callable[[], None]) -> None:
        def run() -> None:
            before = [(card.uuid, card.lost) for card in self._cards]
            try:
                job()
            finally:
                self._answered.set()
            if before != [(card.uuid, card.lost) for card in self._cards]:
                self._changed()

        with self._starting:
            if self._answered.is_set() or not (self._thread and self._thread.is_alive()):
                self._answered.clear()
                self._thread = nvml.in_background(run)

    def _read(self, *, on_request: bool) -> None:
        asked, visible_devices, was_open = clock.now(), self.visible.setting, self._driver.is_open
        if not self.in_use and cuda.has_device_open(os.getpid()):
            self.in_use = True
        if not (self.in_use or on_request or self.is_outdated):
            self.cost = clock.now() - asked
            return
        cards = self._driver.read(visible_devices)
        ours = nvml.process_tree(os.getpid()) if any(card.processes for card in cards) else ()
        readings = {card.uuid: GpuReading(card.used, card.held_by(ours), None, card.free) for card in cards}
        self._note_use(readings)
        self._cards, self._requested = cards, (clock.now(), readings)
        self._newest = asked, readings if self.in_use else dict.fromkeys(readings, GpuReading())
        self._asked_for = visible_devices
        self.cost = clock.now() - asked if was_open else 0.0  # starting is slow everywhere
        if not (self.keep_open and self.in_use):
            self._driver.close()

    def _note_use(self, readings: dict[str, GpuReading]) -> None:
        if any(reading.process for reading in readings.values()):
            self.in_use = True

    def _join(self) -> None:
        if thread := self._thread:
            thread.join(ON_DEMAND_WAIT)
