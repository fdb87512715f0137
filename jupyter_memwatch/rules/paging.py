"""`overflow`: the disk is slowing a cell. Say how much is moving, and whose pages they are."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jupyter_memwatch.model import Cell, Command, Finding, Remedy
from jupyter_memwatch.overflow.family import total_overflow
from jupyter_memwatch.overflow.ranges import Place, Stored, in_memory
from jupyter_memwatch.probes.traffic import Traffic, is_waiting_for_disk, read_traffic
from jupyter_memwatch.rules.base import Claim, Rule, card, for_a_while
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.text import cell_name, format_duration, format_size
from jupyter_memwatch.training.runs import Event, Tick

_LEAST_TRAFFIC = 64 * 2**20
_LEAST_SECONDS = 1.5
_LEAST_WAITS = 3  # by which the beats that found a thread waiting for the disk lead those that didn't
_PAGES = 256  # sampled of each variable
_LOOKS_TO_WAIT = 3  # for a variable to stand out, before the user is told without one
_STOP = Remedy("If that is too slow, interrupt the cell: the variables survive.")
_ORDER = Remedy("Going through data in order reads it once. A shuffled pass can read it dozens of times.")
_PLAN = Command("plan").remedy("See the edits that would let it stay in RAM.")


@dataclass
class _Sample:
    """Pages of one variable that are in overflow, and how many bytes of it have come in from the disk."""

    addresses: list[int]
    size: int
    were_in_memory: list[bool]
    came_in: float = 0

    @classmethod
    def of(cls, places: Sequence[Place]) -> _Sample:
        size = sum(size for _, size in places)
        step, skipped, addresses = max(size // _PAGES, 1), 0, list[int]()
        for start, length in places:
            addresses += range(start + -skipped % step, start + length, step)
            skipped += length
        return cls(addresses, size, in_memory(addresses))

    def look_again(self) -> None:
        before, self.were_in_memory = self.were_in_memory, in_memory(self.addresses)
        arrivals = sum(now and not then for now, then in zip(self.were_in_memory, before, strict=True))
        self.came_in += arrivals * self.size / len(self.addresses)


class Paging(Rule):
    def __init__(self) -> None:
        self._start: Traffic | None = None  # when the cell first had something in overflow
        self._samples: dict[str, _Sample] = {}
        self._whole: _Sample | None = None  # of all that was in overflow then
        self._looks, self._waits, self._has_warned = 0, 0, False

    def on_cell_begin(self) -> None:
        if self._start or total_overflow():
            self._begin()
            self._samples, self._looks, self._waits, self._has_warned = {}, 0, 0, False

    def on_progress(self, facts: Facts, event: Event) -> Iterator[Claim]:
        if not (isinstance(event, Tick) and total_overflow()):
            return
        if self._start is None:
            self._begin()
            return
        if self._whole:
            self._whole.look_again()
        self._waits = self._waits + 1 if is_waiting_for_disk() else max(0, self._waits - 1)
        if not self._is_slowed(traffic := read_traffic().since(self._start)):
            return
        self._look(facts)
        if self._culprit() or self._looks >= _LOOKS_TO_WAIT:
            has_warned, self._has_warned = self._has_warned, True
            headline = "Overflow is slowing this cell: it has read {} from disk and written {} in {}."
            finding = self._finding(facts, headline, traffic, _STOP, _ORDER)
            yield Claim(finding, lambda now: now.cell is None, show_at_once=not has_warned)

    def on_cell_end(self, facts: Facts, cell: Cell) -> Iterator[Claim]:
        if self._start and self._is_slowed(traffic := read_traffic().since(self._start)):
            headline = f"Overflow slowed {cell_name(cell.execution_count)}, which "
            headline += "read {} from disk and wrote {} in {}."
            yield Claim(self._finding(facts, headline, traffic, _ORDER, _PLAN), for_a_while(cell))

    def _begin(self) -> None:
        places = Stored().parts(0, sys.maxsize)
        self._start, self._whole = (read_traffic(), _Sample.of(places)) if places else (None, None)

    def _has_paged_in(self) -> bool:
        """Tell overflow's page faults from those of a library that is loading, or of a mapped file."""
        return bool(self._whole and self._whole.came_in)

    def _is_slowed(self, traffic: Traffic) -> bool:
        reads_back = traffic.read - traffic.by_calls >= _LEAST_TRAFFIC and self._has_paged_in()
        waits_to_write = traffic.written >= _LEAST_TRAFFIC and self._waits >= _LEAST_WAITS
        return traffic.seconds >= _LEAST_SECONDS and (reads_back or waits_to_write)

    def _look(self, facts: Facts) -> None:
        self._looks += 1
        for sample in self._samples.values():
            sample.look_again()
        for name, places in facts.overflow_in_use().items():
            old = self._samples.get(name)
            if old is None or not any(0 <= old.addresses[0] - start < size for start, size in places):
                self._samples[name] = _Sample.of(places)

    def _culprit(self) -> str | None:
        total = sum(sample.came_in for sample in self._samples.values())
        return next((name for name, sample in self._samples.items() if sample.came_in > total / 2), None)

    def _finding(self, facts: Facts, headline: str, traffic: Traffic, *remedies: Remedy) -> Finding:
        message = headline.format(
            format_size(traffic.read), format_size(traffic.written), format_duration(traffic.seconds)
        )
        if name := self._culprit():
            size = format_size(self._samples[name].size)
            message += (
                f" Most of the pages seen coming in were those of {name}, which has {size} in overflow."
            )
        names, is_running = [name] if name else [], facts.cell is None
        return card(
            "overflow", message, *remedies, names=names, origin=facts.running_origin(), urgent=is_running
        )
