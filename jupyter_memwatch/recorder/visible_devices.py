"""Follows CUDA_VISIBLE_DEVICES until CUDA reads it, which it does once, when its driver starts."""

from __future__ import annotations

import math

from jupyter_memwatch import clock
from jupyter_memwatch.probes import cuda
from jupyter_memwatch.unpatched import os

_TOO_BRIEF = 0.001  # seconds, for the driver to have started


class VisibleDevices:
    def __init__(self) -> None:
        self._read: str | None = _setting()
        self._looked_at = -math.inf
        self._uuids: str | None = None
        self.is_fixed = False

    @property
    def setting(self) -> str | None:
        """Return the value that selects the devices which CUDA uses, or would."""
        return self._uuids or (self._read if self.is_fixed else _setting())

    @property
    def ignored(self) -> tuple[str | None, str | None] | None:
        """Return the value that CUDA read and the present one, if it was changed too late."""
        return (self._read, _setting()) if self.is_fixed and self._read != _setting() else None

    def look(self, *, is_started: bool, may_check: bool) -> None:
        """Call at each statement's ends. If both happened since the last call, the change came first."""
        if self.is_fixed:
            return
        now, setting = clock.monotonic(), _setting()
        has_had_time = now - self._looked_at >= _TOO_BRIEF
        if not is_started and may_check and (has_had_time or setting != self._read):
            is_started = cuda.is_started()
        if has_had_time or not is_started:
            self._read = setting
        self.is_fixed = is_started
        if may_check:
            self._looked_at = clock.monotonic()

    def correct(self, uuids: list[str]) -> None:
        """Take a framework's word for the devices and their order. A MIG instance goes by another UUID."""
        if uuids and not (self._read or "").startswith("MIG-"):
            self._uuids = ",".join(uuids)


def _setting() -> str | None:
    return os.environ.get("CUDA_VISIBLE_DEVICES")
