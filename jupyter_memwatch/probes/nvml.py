"""VRAM from NVIDIA's driver. Any call here can stall for seconds, so none belongs on a cell's thread."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from jupyter_memwatch.probes import visible
from jupyter_memwatch.probes.children import descendants, thread_ids
from jupyter_memwatch.probes.visible import Device
from jupyter_memwatch.unpatched import os

_inherited = False  # a forked child holds a broken copy of the library's state
_loaded = threading.Event()


class Card(NamedTuple):
    """One visible device at one moment."""

    uuid: str
    name: str
    total: int | None
    used: int | None
    free: int | None
    processes: Mapping[int, int]  # only those that the driver has a figure for
    unified: bool = False
    lost: bool = False

    def held_by(self, pids: Collection[int]) -> int | None:
        """No match is unknown, not zero: in a container, older drivers list the host's ids."""
        return sum(size for pid, size in self.processes.items() if pid in pids) or None


class Driver:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._nvml: Any = None
        self._gpus: list[Device] = []
        self._totals: dict[str, int] = {}
        self.absent = False  # there is no driver, so asking again is pointless
        self.problem: str | None = None  # there is one, and why it can't be read

    @property
    def is_open(self) -> bool:
        return self._nvml is not None

    def read(self, visible_devices: str | None) -> list[Card]:
        """The devices that this value of CUDA_VISIBLE_DEVICES selects."""
        try:
            if _inherited or not (self.is_open or self._open()):
                return []
            return [self._read(device) for device in visible.select(self._gpus, visible_devices)]
        except Exception as error:  # noqa: BLE001  # any package can be `pynvml`; a thread's error is printed
            self.problem = f"pynvml failed with {error!r:.200}"
            self.close()
            return []

    def knows(self, uuids: Collection[str]) -> bool:
        return {gpu.uuid for gpu in self._gpus}.issuperset(uuids)

    def order_is_a_guess(self) -> bool:
        """CUDA numbers unlike cards fastest first, and NVML does not know which that is."""
        unlike = len({gpu.name for gpu in self._gpus if gpu.handle is not None}) > 1
        by_uuid = os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith(("GPU-", "MIG-"))
        return unlike and not by_uuid and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"

    def close(self) -> None:
        if self.is_open and not _inherited:
            with contextlib.suppress(Exception):
                self._nvml.nvmlShutdown()
        self._nvml = None

    def _open(self) -> bool:
        self.absent = self.absent or not is_installed()
        if self.absent:
            return False
        import pynvml

        _loaded.set()
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            missing = pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED
            self.absent = error.value in missing
            self.problem = None if self.absent else f"NVIDIA's driver would not start ({error})"
            return False
        self._nvml, self.problem = pynvml, None
        self._gpus = [self._describe(index) for index in range(self._ask("nvmlDeviceGetCount") or 0)]
        return True

    def _ask(self, function: str, *arguments: object) -> Any:
        try:
            return getattr(self._nvml, function)(*arguments)
        except (self._nvml.NVMLError, UnicodeDecodeError):  # some drivers garble the name
            return None

    def _identify(self, handle: Any, fallback_uuid: str) -> Device:
        if handle is None:
            return Device(fallback_uuid, "GPU")
        uuid, name = self._ask("nvmlDeviceGetUUID", handle), self._ask("nvmlDeviceGetName", handle)
        return Device(uuid or fallback_uuid, name or "GPU", handle)

    def _describe(self, index: int) -> Device:
        gpu = self._identify(self._ask("nvmlDeviceGetHandleByIndex", index), f"GPU-{index}")
        mig_mode = None if gpu.handle is None else self._ask("nvmlDeviceGetMigMode", gpu.handle)
        if not mig_mode or not mig_mode[0]:
            return gpu
        instances = []
        for slot in range(self._ask("nvmlDeviceGetMaxMigDeviceCount", gpu.handle) or 0):
            handle = self._ask("nvmlDeviceGetMigDeviceHandleByIndex", gpu.handle, slot)
            if handle is not None:
                gpu_instance = self._ask("nvmlDeviceGetGpuInstanceId", handle)
                compute_instance = self._ask("nvmlDeviceGetComputeInstanceId", handle)
                alias = f"MIG-{gpu.uuid}/{gpu_instance}/{compute_instance}"
                instances.append(self._identify(handle, alias)._replace(alias=alias))
        return gpu._replace(instances=tuple(instances))

    def _read(self, device: Device) -> Card:
        nvml = self._nvml
        card = Card(device.uuid, device.name, self._totals.get(device.uuid), None, None, {})
        try:
            # Version 1 counts the driver's own reservation as used.
            memory = self._ask("nvmlDeviceGetMemoryInfo", device.handle, nvml.nvmlMemory_v2)
            memory = memory or nvml.nvmlDeviceGetMemoryInfo(device.handle)
        except nvml.NVMLError as error:
            if error.value in (nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_UNKNOWN):
                return card._replace(lost=True)
            card = card._replace(unified=error.value == nvml.NVML_ERROR_NOT_SUPPORTED)
        else:
            if memory.total:
                self._totals[device.uuid] = memory.total
                card = card._replace(total=memory.total, used=memory.used, free=memory.free)
            else:
                card = card._replace(unified=True)
        return card._replace(processes=self._processes(device))

    def _processes(self, device: Device) -> dict[int, int]:
        sizes: dict[int, int] = {}
        for kind in ("Compute", "MPSCompute"):  # the clients of an MPS server are listed apart
            # The unversioned function raises a plain Exception on a driver that lacks version 3.
            listed = self._ask(f"nvmlDeviceGet{kind}RunningProcesses_v3", device.handle)
            if listed is None:
                listed = self._ask(f"nvmlDeviceGet{kind}RunningProcesses_v2", device.handle)
            sizes |= {entry.pid: entry.usedGpuMemory for entry in listed or () if entry.usedGpuMemory}
        return sizes


def process_tree(pid: int) -> set[int]:
    """The ids under which a driver may list a process and its children. Some use the id of a thread."""
    members = {pid, *descendants(pid)}
    return members.union(*map(thread_ids, members))


def in_background(job: Callable[[], object]) -> threading.Thread | None:
    """Start a job that talks to the driver. None if the process can have no more threads."""
    thread = threading.Thread(target=job, name="memwatch-nvml", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def is_installed() -> bool:
    """Spares a machine without a GPU the import of pynvml."""
    if sys.platform != "linux":
        return sys.platform == "win32"
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True


def _after_fork() -> None:
    global _inherited
    _inherited = _loaded.is_set()


os.register_at_fork(after_in_child=_after_fork)
