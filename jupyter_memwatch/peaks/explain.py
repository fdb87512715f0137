"""Turns a statement's charges and its look at the variables into a record."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from jupyter_memwatch.model import CodeLine, Contributor, PeakAt, Value
from jupyter_memwatch.peaks import bytecode
from jupyter_memwatch.peaks.calls import library_calls
from jupyter_memwatch.peaks.cell_lines import CellLines
from jupyter_memwatch.peaks.charges import CallSite, Charges, was_deleted
from jupyter_memwatch.peaks.inside import Inside
from jupyter_memwatch.peaks.settings import documented_settings
from jupyter_memwatch.peaks.shares import most_to_blame
from jupyter_memwatch.peaks.stack import COMPREHENSIONS, FrameInfo, Stack
from jupyter_memwatch.peaks.variables import LARGE, Look

MAX_OTHERS = 3
_MAX_CALLERS = 20


class Explainer:
    def __init__(self, lines: CellLines) -> None:
        self._lines = lines

    def peak(self, charges: Charges) -> PeakAt:
        shares = charges.shares.at_top
        lines = _by_line(shares)
        site = most_to_blame(lines)
        rise = lines.pop(site)
        same_line = [one for one in shares if one.line == site.line]
        uncertain = 2 * sum(one.guessed for one in same_line) > sum(one.charged for one in same_line)
        uncertain |= was_deleted(site.stack, next(reversed(shares)).stack)
        if filling := _line_that_fills(charges, site):
            stack, rise = filling
            site, lines, uncertain = CallSite(stack), {}, False
        others = [
            Contributor(at=self._callers(other.stack, charges)[-1], call=other.call, rise=share)
            for other, share in Counter(lines).most_common(MAX_OTHERS)
            if share >= charges.rise / 10
        ]
        record = self.record(charges, site, charges.last_look)
        own = sum(shares[one] for one in same_line if one.call == site.call)
        record = replace(record, call_share=min(1.0, own / max(rise, 1)))
        return replace(record, rise=rise, uncertain=uncertain, others=tuple(others))

    def record(self, charges: Charges, site: CallSite, look: Look | None, *, failed: bool = False) -> PeakAt:
        stack, shares = site.stack, charges.shares
        callers = self._callers(stack, charges)
        record = PeakAt(**vars(callers[-1]), call=site.call, callers=callers[-_MAX_CALLERS:], failed=failed)
        record = replace(record, start=shares.start, top=shares.top, top_level_line=charges.line)
        if stack:
            frame = stack.users[-1]
            operator = bytecode.instruction_at(frame.code, frame.offset).operator
            record = replace(record, operator=operator, library_calls=library_calls(stack))
        if stack:
            inside = charges.inside.get(site.line, Inside()).updated(
                look.inside if failed and look else Inside()
            )
            settings = inside.settings or tuple(documented_settings(site.call or ""))
            record = replace(record, held=inside.held, settings=settings)
        if look:
            record = replace(record, shapes=look.shapes)
            variables = tuple(self._with_origin(*pair) for pair in _notable(look, charges.first_look))
            record = replace(record, locals=variables, looked_at=look.time, looked_rss=look.rss)
        if look and stack and look.users[-1][:3] == stack.users[-1][:3]:
            passed = (one for one in look.arguments if _is_of_call(one, site.call))
            return replace(record, arguments=tuple(passed))
        return record

    def _callers(self, stack: Stack | None, charges: Charges) -> tuple[CodeLine, ...]:
        lines: list[CodeLine] = []
        for frame in stack.users if stack else ():
            if at := self._place(frame, frame.line):
                if frame.code.co_name in COMPREHENSIONS and lines:
                    at = replace(at, function=lines.pop().function)
                lines.append(at)
        return tuple(lines) or (self._lines.in_running_cell(charges.line),)

    def _place(self, frame: FrameInfo, line: int) -> CodeLine | None:
        at = self._lines.place(frame.code, line)
        return at and replace(at, function=at.function or frame.function)

    def _with_origin(self, local: Value, frame: FrameInfo) -> Value:
        line = bytecode.assignment_line(frame.code, frame.offset, local.name)
        return replace(local, made_at=self._place(frame, line)) if line else local


def _is_of_call(argument: Value, call: str | None) -> bool:
    """The first frame under a line isn't always the call's: Keras drops its own from tracebacks."""
    function, called = ((name or "").rpartition(".")[2] for name in (argument.function, call))
    return function in (called, "__init__") or called == "__call__"


def _notable(look: Look, first: Look | None) -> list[tuple[Value, FrameInfo]]:
    """Pick the large variables, and containers that grew, whose items may hold memory that is unseen."""
    lengths = {(local.function, local.name): local.length or 0 for local, _ in first.locals} if first else {}
    return [
        (local, frame)
        for local, frame in look.locals
        if local.bytes >= LARGE or (local.length or 0) > lengths.get((local.function, local.name), math.inf)
    ]


def _by_line(shares: dict[CallSite, int]) -> dict[CallSite, int]:
    """Sum each line under its chief site, in the order of the lines' last rises."""
    lines: dict[object, dict[CallSite, int]] = {}
    for site, share in shares.items():
        lines[site.line] = lines.pop(site.line, {}) | {site: share}
    return {most_to_blame(sites): sum(sites.values()) for sites in lines.values()}


def _line_that_fills(charges: Charges, site: CallSite) -> tuple[Stack, int] | None:
    """In a loop of quick turns, looks land on the slowest line, whichever line takes the memory.

    So if one container accounts for the growth, take the line that fills it, with the container's size.
    """
    first, last = charges.first_look, charges.last_look
    if not (site.stack and first and last and last.locals) or last.rss <= first.rss:
        return None
    before = {(local.function, local.name): local.bytes for local, _ in first.locals}
    for local, _ in last.locals:
        growth = local.bytes - before.get((local.function, local.name), 0)
        if local.shape is not None or 2 * growth < last.rss - first.rss or 2 * local.bytes < charges.rise:
            continue
        for depth, frame in enumerate(site.stack.users, 1):
            if local.function not in (None, frame.function):
                continue
            loop = bytecode.loop_around(frame.code, frame.offset)
            fillings = [one for one in bytecode.fillings(frame.code, loop) if one.container == local.name]
            if not fillings:
                continue
            uses = ((one.offset, name) for one in fillings for name in one.uses)
            feeding = {bytecode.assignment_line(frame.code, *use) for use in uses}
            feeding.discard(bytecode.instruction_at(frame.code, loop.start).line)
            if frame.line in feeding or any(one.line == frame.line for one in fillings):
                return None  # the looks landed on the line that makes the items
            return site.stack.moved_to(fillings[0], depth), min(local.bytes, charges.rise)
    return None
