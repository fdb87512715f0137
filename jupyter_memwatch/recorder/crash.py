"""The record of a kernel that died, from what was on disk beforehand."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from dataclasses import replace

from jupyter_memwatch.messages import Crash
from jupyter_memwatch.model import Cell, Command, Finding, Ram, Remedy, Snapshot, Span
from jupyter_memwatch.overflow import library
from jupyter_memwatch.probes.limits import last_reserve
from jupyter_memwatch.recorder import contents, curve, log
from jupyter_memwatch.recorder.curve import Row
from jupyter_memwatch.recorder.journal import Ending, Journal, journals, journals_of
from jupyter_memwatch.recorder.spans import is_new_peak
from jupyter_memwatch.text import format_size, overflow_command

_MAX_SAMPLES = 600
_UNCLEAR = "the record can't tell whether memory was the cause"
_LAST_MOMENTS = 1.5  # seconds; a dying process frees memory before it is gone
_LIMIT_NAMES = {"host": "the machine's", "cgroup": "the container's or job's"}
_KILLERS_SIGNALS = (9, 15)  # SIGKILL from the system, SIGTERM from earlyoom or systemd
_GONE_WITH_THE_PROCESS = ("allocator", "hidden", "guard")


def last_crash(*, notebook: str | None = None, kernel_id: str | None = None) -> Crash | None:
    """The newest crash of that notebook or that kernel id; with neither, the newest of all."""
    wanted = journals_of(notebook=notebook, kernel_id=kernel_id) if notebook or kernel_id else journals()
    dead = [journal for journal in wanted if journal.status() == "dead"]
    return crash_of(max(dead, key=Journal.last_written)) if dead else None


def crash_of(journal: Journal) -> Crash:
    """For a journal whose status is dead."""
    events = log.follow(journal.events_path).records
    rows = curve.rows_in(log.follow(journal.samples_path).records)
    state = contents.state_in(log.read(journal.state_path))
    cells, ticks, ending = contents.cells_in(events), contents.ticks_in(events), journal.ending()

    last = cells[-1] if cells else None
    rows += _kernels_last_reading(rows, last, state)
    last_seen = rows[-1].t if rows else journal.last_written()
    died_at = ending.t if ending else last_seen
    cell = _killed(last, rows, died_at) if last and last.status == "running" else None
    state = state or Snapshot(taken_at=died_at, ram=Ram(rows[-1].rss if rows else 0, None, None, None, None))
    out_of_memory, verdict = _judge(ending, rows, state.ram)
    state = replace(state, notebook=journal.notebook() or state.notebook)
    findings = advise(state, out_of_memory=out_of_memory)
    epoch = ticks[-1] if cell and ticks and ticks[-1].cell == cell.serial and cell.in_run else None
    samples = curve.samples(rows, _MAX_SAMPLES)
    state = replace(state, findings=findings)
    return journal.masked(Crash(journal.name, died_at, out_of_memory, verdict, cell, epoch, samples, state))


def _kernels_last_reading(rows: Sequence[Row], cell: Cell | None, state: Snapshot | None) -> list[Row]:
    """The kernel notes its size before each statement, which can be later than the last sample."""
    if cell is None or (rows and rows[-1].t >= cell.started_at + cell.seconds):
        return []
    before = Row(0.0, 0)
    if rows:
        before = rows[-1]
    elif state:
        before = Row(0.0, state.ram.rss, available=state.ram.available)
    left = None if before.available is None else max(0, before.available - (cell.ram.end - before.rss))
    return [before._replace(t=cell.started_at + cell.seconds, rss=cell.ram.end, available=left)]


def _killed(cell: Cell, rows: Sequence[Row], died_at: float) -> Cell:
    """The statement in progress never reported its peak, so that comes from the samples."""
    sizes = [cell.ram.end, *(row.rss for row in rows if row.t > cell.started_at + cell.seconds)]
    earlier = [row.rss for row in rows if row.t > cell.started_at]
    if cell.line and is_new_peak(max(sizes), over=cell.ram.peak, start=cell.ram.start):
        cell = replace(cell, peak_line=cell.line, peak_source=cell.line_source)
    ram = Span(cell.ram.start, sizes[-1], max(cell.ram.peak, *sizes, *earlier))
    seconds = max(cell.seconds, died_at - cell.started_at)
    return replace(cell, status="killed", seconds=seconds, ram=ram, peak_sampled=True)


def _judge(ending: Ending | None, rows: Sequence[Row], ram: Ram) -> tuple[bool, str]:
    maybe_killed = not ending or (ending.exit_code is None and ending.signal in (None, *_KILLERS_SIGNALS))
    if ending and ending.oom_kill and maybe_killed:
        return True, "The kernel ran out of memory: the system counted an out-of-memory kill as it died."
    recent = [row for row in rows if rows[-1].t - row.t <= _LAST_MOMENTS and row.available is not None]
    tightest = min(recent, key=lambda row: row.available or 0, default=None)
    if tightest is None or not ram.limit:
        return False, f"{_how_it_ended(ending)}. With no samples, {_UNCLEAR}."
    source = "commit limit" if ram.limit_source == "commit" else ram.limit_source or ""
    left = f"{format_size(tightest.available)} of {_LIMIT_NAMES.get(source, f'the {source} of')}"
    figures = f"It held {format_size(tightest.rss)}, and {left} {format_size(ram.limit)} was left"
    # These limits kill nothing: they fail an allocation, and the library that asked may then abort or exit.
    could_be_fatal = maybe_killed or (ram.limit_source or "").startswith(("RLIMIT", "commit"))
    if could_be_fatal and (tightest.available or 0) <= last_reserve(ram.limit):
        return True, f"The kernel ran out of memory. {figures}."
    return False, f"{_how_it_ended(ending)}. {figures}, so {_UNCLEAR}."


def _how_it_ended(ending: Ending | None) -> str:
    if ending and ending.signal:
        names = {member.value: member.name for member in signal.Signals}
        return f"The kernel was ended by {names.get(ending.signal, f'signal {ending.signal}')}"
    if ending and ending.exit_code is not None:
        code = ending.exit_code  # Windows' codes for faults are known by their hexadecimal form
        return f"The kernel's process exited with code {code if code < 2**16 else f'0x{code:X}'}"
    return "The kernel ended without a word"


def advise(state: Snapshot, *, out_of_memory: bool) -> tuple[Finding, ...]:
    """Turn the stored advice, which was for a live kernel, into advice for the next run."""
    lasting = [_for_the_next_run(old) for old in state.findings if old.kind not in _GONE_WITH_THE_PROCESS]
    return (*lasting, _next_steps(state)) if out_of_memory else tuple(lasting)


def _for_the_next_run(finding: Finding) -> Finding:
    """There is nothing left to click or interrupt, but a fix's command can go into the notebook."""
    fixes = (
        replace(fix, label=f"{fix.label}, in a cell after it is made", token="") for fix in finding.fixes
    )
    finding = replace(finding, fixes=tuple(fixes), urgent=False)
    if finding.in_hindsight:
        return replace(finding, message=finding.in_hindsight, remedies=())
    return replace(finding, remedies=tuple(one for one in finding.remedies if not one.action))


def _next_steps(state: Snapshot) -> Finding:
    plan = Command("plan").remedy("After that run, see the edits that would lower the peak.")
    if state.overflow_from is not None:
        message = (
            "Overflow was on, but didn't prevent this. A lower size leaves more room for what can't move."
        )
        first = [Command("overflow", ("25%",)).remedy("Put this at the top, and run the notebook again.")]
    elif library.is_possible():
        message = "Run the notebook again with overflow, which puts what doesn't fit in RAM on disk."
        first = [Command("overflow").remedy("Put this at the top of the notebook.")]
        if state.notebook:
            first.append(Remedy(f"Or, in a terminal: {overflow_command(state.notebook)}"))
    elif state.guard is None:
        message = "Run the notebook again with the guard on, so that a cell fails and the kernel lives."
        first = [Command("guard").remedy("Put this at the top of the notebook.")]
    else:
        message = "The guard was on, but didn't stop this. Run the notebook again, up to the cell that died."
        first = []
    return Finding(id="crash", kind="oom", message=message, remedies=(*first, plan), urgent=True)
