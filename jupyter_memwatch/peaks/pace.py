"""How often to look, and when to size the variables. This is what the tracker costs.

A look takes 0.05 to 0.2 ms, and sizing takes 1 to 4 ms.
"""

from __future__ import annotations

from jupyter_memwatch import clock
from jupyter_memwatch.peaks.charges import NEAR_TOP, Charges
from jupyter_memwatch.peaks.steps import DEEP

MIN_RISE = 32 * 2**20  # a smaller one is no peak
FAST, STEADY, SLOW, SLOWEST = 0.006, 0.015, 0.03, 0.08  # seconds between looks
SETTLED = 0.2  # in a training run that has stopped making new tops: its steps repeat
_LONG_SETTLED = 0.6
_FAST_FOR, _SETTLES_IN, _STEADY_FOR = 0.03, 0.25, 0.5  # seconds after the last new top, or the start
_LOOKS_A_PEAK = 6
_FILL_RATE = 2e9  # bytes a second; about as fast as a thread gets new pages
_SHARE = 0.001  # of the time, for sizing beyond what every peak gets
_DEEP_SHARE, _MAX_RETRIES = 0.02, 4  # the same, for a large rise that no variable explains
_HIGHER = 1.3  # times the last look's top, for another look once that share is spent
LARGE_RISE = 128 * 10**6  # above this, size at each doubling: a crash record has only the last sizes
_FIRST_BUDGET, _LAST_BUDGET = 0.002, 0.032


class Pace:
    """For one statement."""

    def __init__(self) -> None:
        self.budget = _FIRST_BUDGET  # seconds for one walk
        self._began = self._topped = clock.monotonic()
        self._top_rise = self._sized_rise = self._sized_top = 0
        self._sized_line: object = None
        self._spent = 0.0
        self._sized_in = self._retries = 0
        self._is_retry = False
        self._was_rising = False  # at the last look, unless that was a retry

    def interval(self, charges: Charges, *, in_run: bool) -> float:
        now = clock.monotonic()
        if charges.rise - self._top_rise >= max(MIN_RISE // 4, self._top_rise // 20):
            self._topped, self._top_rise = now, charges.rise
        quiet = now - self._topped
        # Only a higher peak can change the answer, and the higher it is, the longer it takes to build.
        enough = charges.rise / _FILL_RATE / _LOOKS_A_PEAK
        if quiet < _FAST_FOR and self._top_rise:
            return min(max(FAST, enough), SLOWEST)
        if in_run and quiet >= _SETTLES_IN:
            return min(SETTLED * (1 + quiet), _LONG_SETTLED)
        return min(max(STEADY if quiet < _STEADY_FOR and not in_run else SLOW, enough), SLOWEST)

    def wants_sizes(self, charges: Charges) -> bool:
        rise = charges.shares.rss - charges.shares.start
        if rise < MIN_RISE or rise < NEAR_TOP * charges.rise:
            return False
        factor = 2 if self._sized_rise >= LARGE_RISE else 3
        if rise >= factor * self._sized_rise:
            return True
        line = charges.rising_line
        if line != self._sized_line and rise >= 1.3 * self._sized_rise:
            return True  # another line has taken over, or the rise has ended
        is_affordable = self._spent < _FIRST_BUDGET + _SHARE * (clock.monotonic() - self._began)
        return is_affordable and rise >= (1.05 if line is None else 1.3) * self._sized_rise

    def wants_another_look(self, charges: Charges, code: int) -> bool:
        """What a call in C makes has no name until it returns. So look again once another function runs."""
        # A call's result is still there after its temporaries have gone, so look below the top too.
        height = charges.shares.rss - charges.shares.start
        was_early = self._was_rising or max(self._sized_top, height) < NEAR_TOP * charges.rise
        is_high = charges.rise >= 2 * DEEP and height >= (0.5 if was_early else NEAR_TOP) * charges.rise
        if (
            not is_high
            or code == self._sized_in
            or self._retries == _MAX_RETRIES
            or not charges.is_unexplained
        ):
            return False
        # On a slow machine, the looks on the way up use the whole share. The top matters more than they do.
        is_higher = charges.rise >= (1 if was_early else _HIGHER) * self._sized_top
        is_wanted = is_higher or self._spent < _DEEP_SHARE * (clock.monotonic() - self._began)
        self._retries += is_wanted
        self._is_retry = is_wanted
        return is_wanted

    def sized(self, charges: Charges, seconds: float, code: int = 0) -> None:
        """`code` identifies the function that was running."""
        self._spent, self._sized_in, self._sized_top = self._spent + seconds, code, charges.rise
        self._was_rising, self._is_retry = not self._is_retry and charges.rising_line is not None, False
        self._sized_rise = charges.shares.rss - charges.shares.start
        self._sized_line = charges.rising_line or self._sized_line
        look = charges.last_look
        # A container that the walk could not finish may be what is growing.
        if look and not look.complete and any(one.length and one.estimated for one, _ in look.locals):
            if self.budget == _FIRST_BUDGET:
                self._sized_rise = 0  # so the next look tries again
            self.budget = min(4 * self.budget, _LAST_BUDGET)
