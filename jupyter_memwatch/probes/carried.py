"""Resets a framework's peak counter for us, while the user's own readings stay as they would be unwatched.

A GPU's memory is taken and freed while the CPU queues the work, so polling never sees a step's peak. Only
the framework's counter does, and there is one for each device.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

Stats = dict[Any, Any]  # nested, with a "peak" beside each "current"


class CarriedCounter:
    """Wraps the native functions, which the public ones look up at each call."""

    def __init__(
        self,
        reads: Sequence[str],
        resets: Sequence[str],
        *,
        figures: Callable[[Stats], Stats],
        device_of: Callable[[Any], Hashable],
    ) -> None:
        """Each function takes the device last. We call the first of each kind; the rest may be missing."""
        self._reads, self._resets = reads, resets
        self._figures, self._device_of = figures, device_of
        self._native: dict[str, Any] = {}  # the namespace of the functions
        self._originals: dict[str, Any] = {}
        self._wrappers: dict[str, Any] = {}
        self._carried: dict[Hashable, list[Stats]] = {}  # what we have reset since the user last did
        self._hidden: dict[Hashable, int] = {}  # the peak that the user has reset since we last did
        self.is_wanted = False

    def take_over(self, native: dict[str, Any]) -> None:
        if not self._wrappers and {self._reads[0], self._resets[0]} <= native.keys():
            self._native = native
            self._originals = {name: native[name] for name in (*self._reads, *self._resets) if name in native}
            for name, original in self._originals.items():
                wrap = self._wrap_read if name in self._reads else self._wrap_reset
                self._wrappers[name] = functools.wraps(original)(wrap(original))
            native.update(self._wrappers)
        self.is_wanted = bool(self._wrappers)

    def release(self) -> None:
        """Put the functions back, now or else once the user has reset all that is carried."""
        self.is_wanted = False
        if not self._carried:
            for name, wrapper in self._wrappers.items():
                if self._native.get(name) is wrapper:
                    self._native[name] = self._originals[name]
            self._wrappers = {}

    def read(self, *arguments: Any, reset: bool) -> tuple[Stats, int, int]:
        """Return the statistics, the peak since our last reset, and the peak that the user would read."""
        device, stats = self._device_of(arguments[-1]), self._originals[self._reads[0]](*arguments)
        current, peak = (self._figures(stats)[name] for name in ("current", "peak"))
        recent = max(peak, (self._hidden.pop if reset else self._hidden.get)(device, 0))
        record = max([peak, *(self._figures(old)["peak"] for old in self._carried.get(device, ()))])
        if reset and peak != current:  # so never a device that was not used
            carried = self._carried.setdefault(device, [])
            carried.append(stats)  # first, in case of an interrupt
            self._originals[self._resets[0]](*arguments)
            while carried[1:]:
                _raise_peaks(carried[0], carried[-1])
                carried.pop()
        return stats, recent, record

    def _wrap_read(self, original: Any) -> Any:
        def read(*arguments: Any) -> Any:
            stats = original(*arguments)
            for old in self._carried.get(self._device_of(arguments[-1]), ()):
                _raise_peaks(stats, old)
            return stats

        return read

    def _wrap_reset(self, original: Any) -> Any:
        def reset(*arguments: Any) -> Any:
            peak = 0
            with suppress(Exception):  # the user's own call raises it
                peak = self._figures(self._originals[self._reads[0]](*arguments))["peak"]
            result, device = original(*arguments), self._device_of(arguments[-1])
            self._hidden[device] = max(peak, self._hidden.get(device, 0))
            self._carried.pop(device, None)
            if not self.is_wanted:
                self.release()
            return result

        return reset


def _raise_peaks(stats: Stats, old: Stats) -> None:
    if "peak" in stats:
        stats["peak"] = max(stats["peak"], old.get("peak", 0))
        return
    for name, inside in stats.items():
        if type(inside) is dict and name in old:
            _raise_peaks(inside, old[name])
