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
from jupyter_memwatch.text import format_size, limit_name, overflow_command, slim_command

_MAX_SAMPLES, _NOISE = 600, 2**19
_UNCLEAR = "the record can't tell whether memory was the cause"
_LAST_MOMENTS = 1.5  # seconds; a dying process frees memory before it is gone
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
    state = state or Snapshot(taken_at=died_at, ram=Ram(rows[-1].rss if rows else 0, None, None, None, None))
    out_of_memory = _ran_out(ending, rows, state.ram)
    rows = _up_to_the_top(rows, last.started_at + last.seconds if last else 0) if out_of_memory else rows
    verdict = _verdict(ending, rows, state, out_of_memory=out_of_memory)
    cell = _killed(last, rows, died_at) if last and last.status == "running" else None
    if cell and cell.variables is not None:
        state = replace(state, variables=cell.variables)
    # The last account is of an earlier moment, and would be a second figure for what the kernel held.
    state = replace(
        state, notebook=journal.notebook() or state.notebook, ram=replace(state.ram, account=None)
    )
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


def _last_moments(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if rows[-1].t - row.t <= _LAST_MOMENTS]


def _up_to_the_top(rows: list[Row], alive_at: float) -> list[Row]:
    """End the curve where the kernel held most since its last word. What came after was its death."""
    recent = _last_moments(rows)
    since = [row for row in recent if row.t >= alive_at] or recent[-1:]
    most = max((row.rss for row in since), default=0)
    top = next((row for row in reversed(since) if row.rss >= most - _NOISE), None)
    left = min((row.available for row in recent if row.available is not None), default=None)
    return [*(row for row in rows if row.t < top.t), top._replace(available=left)] if top else rows


def _was_killed_for_memory(ending: Ending | None) -> bool:
    return ending is not None and ending.oom_kill and _may_be_killed(ending)


def _may_be_killed(ending: Ending | None) -> bool:
    return not ending or (ending.exit_code is None and ending.signal in (None, *_KILLERS_SIGNALS))


def _ran_out(ending: Ending | None, rows: Sequence[Row], ram: Ram) -> bool:
    left = [row.available for row in _last_moments(rows) if row.available is not None]
    # These limits kill nothing: they fail an allocation, and the library that asked may then abort or exit.
    could_be_fatal = _may_be_killed(ending) or (ram.limit_source or "").startswith(("RLIMIT", "commit"))
    is_full = bool(left and ram.limit) and min(left) <= last_reserve(ram.limit or 0)
    return _was_killed_for_memory(ending) or (could_be_fatal and is_full)


def _verdict(ending: Ending | None, rows: Sequence[Row], state: Snapshot, *, out_of_memory: bool) -> str:
    """Give the figures of the curve's last point."""
    who, ram, figures = "The script" if state.is_script else "The kernel", state.ram, ""
    if rows and rows[-1].available is not None and ram.limit:
        whole = f"{limit_name(ram.limit_source)} {format_size(ram.limit)}"
        figures = (
            f"It held {format_size(rows[-1].rss)}, and {format_size(rows[-1].available)} of {whole} was left"
        )
    if out_of_memory:
        evidence = ": the system counted an out-of-memory kill as it died" * _was_killed_for_memory(ending)
        return f"{who} ran out of memory{evidence}. {figures}{'.' * bool(figures)}".strip()
    doubt = f"{figures}, so" if figures else "With no samples,"
    return f"{who}{_how_it_ended(ending)}. {doubt} {_UNCLEAR}."


def _how_it_ended(ending: Ending | None) -> str:
    if ending and ending.signal:
        names = {member.value: member.name for member in signal.Signals}
        return f" was ended by {names.get(ending.signal, f'signal {ending.signal}')}"
    if ending and ending.exit_code is not None:
        code = ending.exit_code  # Windows' codes for faults are known by their hexadecimal form
        return f"'s process exited with code {code if code < 2**16 else f'0x{code:X}'}"
    return " ended without a word"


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
    if state.is_script:
        return _next_steps_of_a_script(state)
    last = [Command("plan").remedy("After that run, see the edits that would lower the peak.")]
    if state.notebook:
        last.append(Remedy(f"To have edits found and proved in a copy: {slim_command(state.notebook)}"))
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
    return Finding(id="crash", kind="oom", message=message, remedies=(*first, *last), urgent=True)


def _next_steps_of_a_script(state: Snapshot) -> Finding:
    message = (
        "Overflow was on, but didn't prevent this. A lower --budget leaves more room for what can't move."
    )
    if state.overflow_from is None and library.is_possible():
        message = f"Run it again with overflow, which puts what doesn't fit in RAM on disk: {state.rerun}"
    elif state.overflow_from is None:
        message = "Lower its peak, or give it more memory. This system has no overflow."
    return Finding(id="crash", kind="oom", message=message, urgent=True)
