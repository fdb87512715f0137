"""Looks at the running cell from another thread, and charges each rise in memory to a line."""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Callable, Collection
from dataclasses import replace

from jupyter_memwatch import clock, libraries
from jupyter_memwatch.errors import Faults
from jupyter_memwatch.model import CodeLine, Contributor, PeakAt
from jupyter_memwatch.peaks.charges import NOISE, Charges
from jupyter_memwatch.peaks.explain import MAX_OTHERS, Explainer, Locate
from jupyter_memwatch.peaks.gauge import Gauge
from jupyter_memwatch.peaks.pace import SLOW, Pace
from jupyter_memwatch.peaks.pause import main_thread_paused, no_collection
from jupyter_memwatch.peaks.poller import Poller
from jupyter_memwatch.peaks.shares import Shares, most_to_blame
from jupyter_memwatch.peaks.stack import Position, StackReader, failed, running
from jupyter_memwatch.peaks.variables import Look, look_at_variables
from jupyter_memwatch.probes.process import Memory
from jupyter_memwatch.unpatched import os

MIN_RISE = 32 * 2**20
_FAILURE_BUDGET = 0.1
_MAX_STATEMENTS = 20
# Without the GIL, another thread's frames can't be read safely, and only the top-level line is known.
_HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)
_IDENTIFIER = re.compile(r"[^\W\d]\w*")


class PeakTracker:
    """The main thread calls the methods. Any thread may read `current` and `statements`."""

    def __init__(
        self,
        *,
        latest: Callable[[], Memory],
        locate: Locate,
        faults: Faults,
        on_change: Callable[[PeakAt], object] = lambda _peak: None,
        fences: Callable[[], Collection[int]] = tuple,
        in_run: Callable[[], bool] = bool,
        min_rise: int = MIN_RISE,
    ) -> None:
        """`latest` is the reading that the recorder has just taken at a statement's start or end.

        `on_change` is called from the tracker's thread, with no lock held. `fences` are the walk's.
        """
        self.current: PeakAt | None = None  # of the statement that spiked last; after the cell, the cell's
        self.statements: tuple[PeakAt, ...] = ()  # of each finished statement that spiked, in order
        self._latest, self._locate = latest, locate
        self._on_change, self._fences, self._min_rise = on_change, fences, min_rise
        self._in_run, self._faults = in_run, faults
        self._stacks = StackReader()
        self._lock = threading.Lock()
        self._poller = Poller(self._look_safely)
        self._pid: int | None = None  # while started; a forked child has another
        self._resets_peak = False
        self._cell: tuple[str, int | None, str | None] = ("", None, None)
        self._cell_shares: Shares[Charges] | None = None
        self._explained: dict[Charges, PeakAt] = {}  # the cell's finished statements
        self._open: tuple[int, Memory] | None = None  # the running statement's line and first reading
        self._charges: Charges | None = None  # made at the first look, which most statements never get
        self._last: Charges | None = None
        self._pace = Pace(min_rise)

    def start(self, *, resets_peak: bool = False) -> None:
        """`resets_peak` says that someone resets the high-water mark before each statement."""
        self._resets_peak = resets_peak
        if self._pid is None:
            self._pid = os.getpid()
            self._poller.start()

    def stop(self) -> None:
        if self._pid == os.getpid():
            self._poller.stop()
        self._pid = self._open = self._charges = self._last = self._cell_shares = None

    def begin_cell(self, source: str, execution_count: int | None, cell_id: str | None) -> None:
        self.end_statement()
        self._cell = source, execution_count, cell_id
        self.current = self._cell_shares = self._last = None
        self.statements = ()

    def begin_statement(self, line: int) -> None:
        self._open = line, self._latest()
        self._poller.wake()

    def end_statement(self) -> PeakAt | None:
        """The statement's peak, if it spiked or grew."""
        if self._open is None or self._pid != os.getpid():
            return None
        rss, _, high_water = self._latest()
        with self._lock:
            opened, charges = self._open, self._charges
            self._open = self._charges = None
        if charges is None:
            if max(rss, high_water or 0) - opened[1].rss < NOISE and opened[1].rss - rss < NOISE:
                self._last = None
                return None
            charges = self._new_charges(*opened)
        charges.see(rss, high_water or 0, None)
        self._last = charges
        self._add_to_cell(charges)
        return self._keep(charges) if charges.rise >= self._min_rise else None

    def end_cell(self, error: BaseException | None = None) -> PeakAt | None:
        """The cell's peak, if it spiked or grew. Given an error, the place that raised it instead."""
        if self._pid != os.getpid():
            return None
        self.end_statement()
        self.current = self._peak_of_cell()
        failure = None if error is None else self._failure(error)
        self._cell_shares = self._last = None
        self._explained.clear()
        return failure or self.current

    def _new_charges(self, line: int, first: Memory) -> Charges:
        return Charges(line, rss=first.rss, high_water=0 if self._resets_peak else first.high_water or 0)

    def _add_to_cell(self, charges: Charges) -> None:
        own = charges.shares
        cell = self._cell_shares = self._cell_shares or Shares(own.start)
        cell.rss = own.start
        if charges.rise:
            cell.rise(charges, charges.rise)
        if own.top > own.rss:
            cell.fall(own.top - own.rss)

    def _keep(self, charges: Charges) -> PeakAt:
        self.current = self._peak_of(charges)
        peaks = (*self.statements, self.current)
        lowest = min(peaks, key=lambda peak: peak.rise) if len(peaks) > _MAX_STATEMENTS else None
        self.statements = tuple(peak for peak in peaks if peak is not lowest)
        return self.current

    def _peak_of(self, finished: Charges) -> PeakAt:
        if finished not in self._explained:
            self._explained[finished] = self._explainer(finished).peak(finished)
        return self._explained[finished]

    def _peak_of_cell(self) -> PeakAt | None:
        cell = self._cell_shares
        if cell is None or cell.top - cell.start < self._min_rise or not cell.at_top:
            return None
        chief = most_to_blame(cell.at_top)
        peak = self._peak_of(chief)
        others = list(peak.others)
        for charges, share in cell.at_top.items():
            if charges is not chief and share >= (cell.top - cell.start) / 10:
                other = self._peak_of(charges)
                others.append(Contributor(at=other.callers[-1], call=other.call, rise=min(share, other.rise)))
        others.sort(key=lambda other: -other.rise)
        rise = min(peak.rise, cell.at_top[chief])
        return replace(peak, rise=rise, top=cell.top, others=tuple(others[:MAX_OTHERS]))

    def _failure(self, error: BaseException) -> PeakAt | None:
        positions = failed(error)
        stack = self._stacks.read(positions)
        if stack is None:
            return None
        reading = self._latest()
        charges = self._last or self._new_charges(0, reading)
        site = charges.site_of(stack)
        look = self._variables(*self._stacks.split(positions), rss=reading.rss, seconds=_FAILURE_BUDGET)
        record = self._explainer(charges).record(charges, replace(site, stack=stack), look)
        rise = sum(share for one, share in charges.shares.at_top.items() if one.line == site.line)
        return replace(record, failed=True, rise=rise, top_level_line=charges.line or record.callers[0].line)

    def _explainer(self, charges: Charges) -> Explainer:
        source, execution_count, cell_id = self._cell
        text = "".join(source.split("\n")[charges.line - 1 : charges.line]).strip()
        top_level = CodeLine(execution_count=execution_count, cell_id=cell_id, line=charges.line, source=text)
        return Explainer(self._locate, top_level)

    def _variables(self, users: list[Position], library: list[Position], *, rss: int, seconds: float) -> Look:
        names = dict.fromkeys(_IDENTIFIER.findall(self._cell[0][:20_000]))
        return look_at_variables(
            users, library, cell_names=names, fences=self._fences(), rss=rss, seconds=seconds
        )

    def _look_safely(self, gauge: Gauge) -> float | None:
        try:
            return self._look(gauge)
        except MemoryError:  # under a limit on the process, which the cell is about to hit too
            return SLOW
        except Exception as error:  # noqa: BLE001 - None would put the thread to sleep for the statement
            self._faults.record(error)
            return SLOW

    def _look(self, gauge: Gauge) -> float | None:
        """Returns the time until the next look, or None if no statement is running."""
        with self._lock:
            if self._open is None:
                return None
            if self._charges is None:
                self._charges, self._pace = self._new_charges(*self._open), Pace(self._min_rise)
            charges, changed = self._charges, None
            self._charge(charges, gauge)
            if self._pace.wants_sizes(charges):
                self._size(charges, gauge)
                changed = self.current = self._explainer(charges).peak(charges)
            interval = self._pace.interval(charges, in_run=self._in_run())
        if changed:
            self._on_change(changed)
        return interval

    def _charge(self, charges: Charges, gauge: Gauge) -> None:
        rss, high_water = gauge.levels()
        is_late, stack = self._poller.is_late(), None
        if charges.has_risen(rss, high_water) and _HAS_GIL():
            with no_collection:
                highest = charges.highest_since_last(rss, high_water)
                stack = charges.known_stack(self._stacks.site(_main_thread_id()), highest)
                stack = stack or self._stacks.read(running(_main_thread_id()))
        charges.see(rss, high_water, stack, late=is_late)

    def _size(self, charges: Charges, gauge: Gauge) -> None:
        began = clock.thread_time()
        if _HAS_GIL():
            with main_thread_paused() as is_waiting:
                self._charge(charges, gauge)  # it has run on since
                with no_collection:
                    look = self._look_at_main_thread(charges.shares.rss, is_waiting=is_waiting)
            if look:
                charges.add_look(look)
        self._pace.sized(charges, clock.thread_time() - began)

    def _look_at_main_thread(self, rss: int, *, is_waiting: bool) -> Look | None:
        """Apart, so that the frames are let go before the main thread is."""
        users, library = self._stacks.split(running(_main_thread_id()))
        # Coming out of an operator, it makes one more call into C before it waits. Only resize would mind.
        may_resize = any("resize" in frame.f_code.co_names for frame, _, _ in users + library[-1:])
        if not users or (may_resize and not is_waiting) or libraries.is_unsafe_to_walk():
            return None
        return self._variables(users, library, rss=rss, seconds=self._pace.budget)


def _main_thread_id() -> int:
    return threading.main_thread().ident or 0
