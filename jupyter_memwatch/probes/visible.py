"""Which GPUs CUDA_VISIBLE_DEVICES selects. NVML ignores the variable, so we apply CUDA's rules."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

MAX_SETTING_LENGTH = 2048  # room for 48 UUIDs; the rest is ignored


class Device(NamedTuple):
    """A GPU, or one MIG instance of it."""

    uuid: str
    name: str
    handle: Any = None  # None if we may not open it
    instances: tuple[Device, ...] = ()
    alias: str = ""  # an instance's older name, MIG-GPU-uuid/gi/ci


def select(gpus: Sequence[Device], setting: str | None) -> list[Device]:
    """The visible devices in CUDA's order, taking that to be NVML's."""
    chosen = list(gpus) if setting is None else _listed(gpus, setting[:MAX_SETTING_LENGTH])
    # CUDA gives a process one MIG instance, and then nothing else.
    for device in chosen:
        if device.instances or device.alias:
            return [device.instances[0] if device.instances else device]
    return [device for device in chosen if device.handle is not None]


def _listed(gpus: Sequence[Device], setting: str) -> list[Device]:
    entries = [entry.strip() for entry in setting.split(",")]
    find = _by_uuid if entries[0].startswith(("GPU-", "MIG-")) else _by_index
    chosen: list[Device] = []
    for entry in entries:
        device = find(gpus, entry)
        if device is None:
            break
        if any(device is earlier for earlier in chosen):
            return []
        chosen.append(device)
    return chosen


def _by_index(gpus: Sequence[Device], entry: str) -> Device | None:
    digits = re.match(r"\+?([0-9]+)", entry)
    return gpus[int(digits[1])] if digits and int(digits[1]) < len(gpus) else None


def _by_uuid(gpus: Sequence[Device], entry: str) -> Device | None:
    devices = (device for gpu in gpus for device in (gpu, *gpu.instances))
    matches = [device for device in devices if device.uuid.startswith(entry) or device.alias == entry]
    return matches[0] if len(matches) == 1 and entry.startswith(("GPU-", "MIG-")) else None
