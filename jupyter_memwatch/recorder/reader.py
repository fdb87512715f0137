"""What a view has not yet seen of a journal."""

from __future__ import annotations

import re
import zlib
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.messages import Crash, JournalStatus, Update
from jupyter_memwatch.model import Cell
from jupyter_memwatch.recorder import contents, curve, log
from jupyter_memwatch.recorder.crash import crash_of
from jupyter_memwatch.recorder.journal import KERNEL_ID, Journal, journals, journals_of
from jupyter_memwatch.recorder.log import Position

if TYPE_CHECKING:  # the Jupyter server reads journals too, and needs neither
    from jupyter_memwatch.recorder.meter import Meter
    from jupyter_memwatch.recorder.writer import Writer

MAX_CURSOR_LENGTH = 128
_EVENTS_A_GENERATION = 2000

_CURSOR = re.compile(r"(\d{13}-[0-9a-f]{8})" + r"\.(\d{1,15})" * 5 + r"\.(live|dead|memory)", re.ASCII)


class Cursor(NamedTuple):
    token: str  # the journal's
    events: Position
    samples: Position
    state: int  # a checksum
    kind: str  # live, dead once the view has been told so, or memory

    def __str__(self) -> str:
        return ".".join(map(str, (self.token, *self.events, *self.samples, self.state, self.kind)))


def parse_cursor(text: str) -> Cursor | None:
    if not text:
        return None
    found = _CURSOR.fullmatch(text) if len(text) <= MAX_CURSOR_LENGTH else None
    if found is None:
        raise Refusal("The cursor is malformed. Send the one from the last update, or none to start again.")
    numbers = [int(number) for number in found.groups()[1:6]]
    return Cursor(found[1], Position(*numbers[:2]), Position(*numbers[2:4]), numbers[4], found[7])


def check_kernel_id(kernel_id: str) -> None:
    if not KERNEL_ID.fullmatch(kernel_id):
        raise Refusal("A kernel id has 1 to 128 letters, digits, hyphens and underscores. Check the id.")


def read_update(kernel_id: str, cursor: str = "") -> Update:
    """From the newest journal of that kernel id."""
    check_kernel_id(kernel_id)
    seen = parse_cursor(cursor)
    found = journals(kernel_id)
    return read_journal(found[0], seen) if found else Update("absent", reset=True)


def read_journal(journal: Journal, seen: Cursor | None) -> Update:
    status = journal.status()  # first, so that what a dead kernel wrote last is read too
    if seen and (seen.token != journal.token or seen.kind == "memory"):
        seen = None
    events = log.follow(journal.events_path, seen.events if seen else None)
    samples = log.follow(journal.samples_path, seen.samples if seen else None)
    if seen and (events.from_start or samples.from_start):
        return read_journal(journal, None)
    state = log.read(journal.state_path)
    kind = "dead" if status == "dead" else "live"
    cursor = Cursor(journal.token, events.end, samples.end, zlib.crc32(state), kind)

    news = None if seen and seen.state == cursor.state else contents.state_in(state)
    news, cells = journal.masked((news, tuple(contents.cells_in(events.records))))
    crash = None
    if status == "dead":
        crash = crash_of(journal) if seen is None or seen.kind != "dead" else None
        if crash and crash.cell:
            cells = (*(cell for cell in cells if cell.serial != crash.cell.serial), crash.cell)
    elif seen is None:
        crash = _previous_crash(journal)
    return Update(
        status=status,
        journal=journal.name,
        cursor=str(cursor),
        reset=seen is None,
        samples=curve.samples(curve.rows_in(samples.records)),
        cells=cells,
        epochs=tuple(contents.ticks_in(events.records)),
        state=news,
        crash=crash,
    )


def read_memory(writer: Writer, meter: Meter, status: JournalStatus, seen: Cursor | None) -> Update:
    """Do as `read_journal` within the kernel, with less to parse. Cursors count events and milliseconds."""
    journal, last_row = writer.journal, seen.samples.offset if seen else 0
    rows = meter.rows((last_row + 0.5) / 1000)
    # A view starts again with each generation, so that it holds no more than the journal does.
    events = Position(meter.generation + writer.events_written // _EVENTS_A_GENERATION, writer.events_written)
    samples = Position(0, round(rows[-1].t * 1000) if rows else last_row)
    cursor = Cursor(journal.token, events, samples, writer.states_written, "memory")
    missed = events.offset - seen.events.offset if seen else 0
    is_same = seen and (seen.token, seen.kind, seen.events[0]) == (journal.token, "memory", events.generation)
    if seen and not (is_same and 0 <= missed <= len(writer.recent)):
        return read_memory(writer, meter, status, None)
    news = [*islice(reversed(writer.recent), missed)][::-1] if seen else writer.events()
    cells = {one.serial: one for one in news if isinstance(one, Cell)}
    return Update(
        status=status,
        journal=journal.name,
        cursor=str(cursor),
        reset=seen is None,
        samples=curve.samples(rows),
        cells=tuple(cells[serial] for serial in sorted(cells)),
        epochs=tuple(one for one in news if not isinstance(one, Cell)),
        state=None if seen and seen.state == cursor.state else writer.state,
        crash=None if seen else _previous_crash(journal),
    )


def _previous_crash(journal: Journal) -> Crash | None:
    """By notebook too, since a kernel gets a new id if the server died with it."""
    earlier = journals_of(notebook=journal.header().notebook, kernel_id=journal.kernel_id)
    previous = next((other for other in earlier if other.token < journal.token), None)
    return crash_of(previous) if previous and previous.status() == "dead" else None
