"""When to interrupt a cell that is growing towards the limit, and what to tell the user."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from jupyter_memwatch.probes.limits import Limit, last_reserve
from jupyter_memwatch.text import format_size, limit_name

MIN_GROWTH = 32 * 2**20  # memory stays high after a stop, and the cell that cleans up must be let through

_STEP = 2**20
_REACTION_SECONDS = 0.06  # from one look, through the next, until Python raises KeyboardInterrupt
_RATE_SECONDS = 0.1
_QUIET_SECONDS = 0.1  # after a signal, for the cell to unwind
_FASTEST = 5 * 2**30  # bytes a second
_SHORTEST_WAIT = 0.01


class Stop(NamedTuple):
    grown: int
    used: int
    cause: str

    def message(self, *, file: int, children: int) -> str:
        """The gauge shows RSS, so this starts from RSS and says how the guard's count differs."""
        differences = []
        if file:
            differences.append(f"without {format_size(file)} of libraries and mapped files")
        if children >= _STEP:
            differences.append(f"with {format_size(children)} in child processes")
        held = f"the kernel held {format_size(self.used + file - children)}"
        if differences:
            held += f". That counts as {format_size(self.used)} ({', '.join(differences)})"
        return (
            f"The memory guard interrupted this cell: memory had grown by {format_size(self.grown)}, "
            f"and {held}, and {self.cause}."
        )


class Guard:
    """Follows one cell. Its sizes leave out file-backed pages and include children."""

    def __init__(self, used: int) -> None:
        self._start = self._lowest = self._mark = used
        self._recent: deque[tuple[float, int]] = deque()
        self._quiet_until = 0.0
        self.wait = 1.0  # the longest that it is safe to look away

    def check(self, now: float, used: int, size: int, limits: Sequence[Limit]) -> Stop | None:
        """The reason to interrupt the cell now, if there is one."""
        rate = self._rate(now, used)
        rising = used >= self._mark + _STEP
        self._mark = used if rising else min(self._mark, used)
        self._lowest = used if now < self._quiet_until else min(self._lowest, used)
        self._start = min(self._start, used)

        room = room_left(used, size, limits)
        self.wait = max(_SHORTEST_WAIT, room / _FASTEST) if rate * _RATE_SECONDS > _STEP else 1.0
        margin = min(rate * _REACTION_SECONDS, size / 10)
        if not (rising and used - self._lowest >= MIN_GROWTH and room <= margin):
            return None
        self._lowest, self._quiet_until = used, now + _QUIET_SECONDS
        cause = f"the guard is set at {format_size(size)}"
        if room < size - used:
            limit = min((limit for limit in limits if limit.shared), key=_spare)
            whole = f"{limit_name(limit.source)} {format_size(limit.size)}"
            cause = f"only {format_size(limit.headroom)} of {whole} was left"
        return Stop(used - self._start, used, cause)

    def _rate(self, now: float, used: int) -> float:
        self._recent.append((now, used))
        while len(self._recent) > 2 and now - self._recent[1][0] >= _RATE_SECONDS:
            self._recent.popleft()
        then, before = self._recent[0]
        return max(0, used - before) / (now - then) if now > then else 0.0


def room_left(used: int, size: int, limits: Sequence[Limit]) -> int:
    """Below the guard's size, or a limit that other processes are filling too."""
    return min([size - used, *(_spare(limit) for limit in limits if limit.shared)])


def _spare(limit: Limit) -> int:
    return limit.headroom - last_reserve(limit.size)
