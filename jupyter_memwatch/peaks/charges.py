"""Charges the rises of one top-level statement to the places where its thread was seen."""

from __future__ import annotations

from dataclasses import dataclass
from types import NoneType

from jupyter_memwatch.model import PeakAt
from jupyter_memwatch.peaks import bytecode
from jupyter_memwatch.peaks.calls import call_name
from jupyter_memwatch.peaks.inside import Inside
from jupyter_memwatch.peaks.results import LEAP, MADE_WITH_THE_GIL
from jupyter_memwatch.peaks.shares import Shares, most_to_blame
from jupyter_memwatch.peaks.stack import Stack
from jupyter_memwatch.peaks.variables import Look

NOISE = 2**20  # a smaller change waits until it has added up
NEAR_TOP = 0.9  # of the rise


@dataclass(eq=False)
class CallSite:
    """One call or operator in the user's code."""

    stack: Stack | None  # at its largest or a much higher rise; None for the rises that no look saw
    call: str | None = None
    largest_rise: int = 0
    height: int = 0  # over the statement's start, when `stack` was read
    charged: int = 0
    guessed: int = 0  # the part of `charged` that may belong to a line nearby

    @property
    def line(self) -> object:
        return self.stack.site[:3] if self.stack else None

    def is_within(self, line: object) -> bool:
        return any(frame.place == line for frame in self.stack.users) if self.stack else False


class Charges:
    """What the tracker has seen of one statement."""

    def __init__(self, line: int, *, rss: int, high_water: int) -> None:
        self.line = line
        self.shares: Shares[CallSite] = Shares(rss)
        self.peak: PeakAt | None = None  # once it has ended, and has been explained
        self.first_look: Look | None = None
        self.last_look: Look | None = None
        self.inside: dict[object, Inside] = {}  # by line
        self.offsets: dict[int, int] | None = {}  # of the frames at the last look, if it noted them
        self._held_at_last_look: dict[CallSite, int] = {}
        self._high_water, self._has_seen_top = high_water, True
        self._sites: dict[object, CallSite] = {}
        self._rising: CallSite | None = None  # where the last look saw a rise

    @property
    def rise(self) -> int:
        return self.shares.top - self.shares.start

    @property
    def rising_line(self) -> object:
        return self._rising.line if self._rising else None

    def known_stack(self, site: object, rss: int, high_water: int) -> Stack | None:
        """Return a stack read at this site before, unless the rise now is much larger or higher."""
        known, rss = self._sites.get(site), self.highest_since_last(rss, high_water)
        if known is None or self._is_much_higher(rss, known):
            return None
        return known.stack if rss - self.shares.rss < 3 * known.largest_rise else None

    def _is_much_higher(self, rss: int, site: CallSite) -> bool:
        """A long call has phases, such as training and evaluation, and the highest one matters."""
        return rss - self.shares.start > 1.5 * site.height

    def highest_since_last(self, rss: int, high_water: int) -> int:
        """The mark shows a spike that came and went between two looks. Others may reset it at any time."""
        return max(rss, high_water) if high_water != self._high_water else rss

    def has_risen(self, rss: int, high_water: int) -> bool:
        return self.highest_since_last(rss, high_water) - self.shares.rss >= NOISE

    def see(self, rss: int, high_water: int, stack: Stack | None, *, late: bool = False) -> None:
        """Charge any rise since the last reading. `late` means that the look had to wait for the GIL."""
        if self.has_risen(rss, high_water):
            rise, top = self.highest_since_last(rss, high_water) - self.shares.rss, self.shares.top
            self._charge(rise, stack, late=late, kept=rss - self.shares.rss)
            self._note_top(top, rss)
        else:
            self._rising = None
        self._high_water = high_water
        if self.shares.rss - rss >= NOISE:
            self.shares.fall(self.shares.rss - rss)

    def add_look(self, look: Look) -> None:
        last, line = self.last_look, look.users[-1].place
        self.inside[line] = self.inside.get(line, Inside()).updated(look.inside)
        if last is None or (self._shows_more(look, last) and not self._came_too_late(look, last)):
            self.first_look, self.last_look = self.first_look or look, look
            self._held_at_last_look = dict(self.shares.held)

    @property
    def is_unexplained(self) -> bool:
        """Tell whether the user's and the library's variables were seen to hold under half the rise."""
        seen = max((inside.bytes for inside in self.inside.values()), default=0)
        return 2 * (seen + (self.last_look.bytes if self.last_look else 0)) < self.rise

    def _shows_more(self, look: Look, last: Look) -> bool:
        """Once memory has fallen, a look must show clearly more: `x = x - 1` may have rebound a name."""
        has_fallen = look.rss - self.shares.start < NEAR_TOP * self.rise
        gain = max(look.rss - last.rss, look.bytes - last.bytes)
        return look.rss >= last.rss and (not has_fallen or gain >= self.rise / 20)

    def _came_too_late(self, look: Look, last: Look) -> bool:
        """Tell if the variables behind the peak were freed before `look`, and malloc kept their memory."""
        held = self.shares.held
        freed, rise = last.bytes - look.bytes, look.rss - self.shares.start
        if not held or freed <= rise / 4:
            return False
        # If another line has taken over since the last look, only the new look has that line's variables.
        blamed = most_to_blame(held)
        return self._held_at_last_look.get(blamed, 0) >= held[blamed] / 4

    def site_of(self, stack: Stack | None) -> CallSite:
        key = stack.site if stack else None
        if key not in self._sites:
            self._sites[key] = CallSite(stack, call_name(stack) if stack else None)
        return self._sites[key]

    def _charge(self, rise: int, stack: Stack | None, *, late: bool, kept: int) -> None:
        previous, is_over = self._rising, kept < rise / 2
        if stack and late and rise >= LEAP and (operator := _operator_that_held_the_gil(stack)):
            self._add(self.site_of(operator), rise, operator, is_guess=operator.site[:3] != stack.site[:3])
            self._rising = None
            return
        if stack and max(rise, previous.largest_rise if previous else 0) >= LEAP:
            rise -= self._charge_results(rise, stack)
            previous = previous if is_over else self._rising
            if rise < NOISE:
                self._rising = None
                return
        if stack and is_over and self.offsets is not None and not stack.library:
            ended = _last_call_to_end(stack, self.offsets, late=late)
            if previous is None or was_deleted(previous.stack, ended):
                stack, previous = ended, None
        site = self.site_of(stack)
        self._rising = site if stack and (not is_over or (stack.library and kept >= NOISE)) else None
        if previous is None or previous.line == site.line:
            # A spike that is over may have been anywhere since the last look, unless that saw it begin.
            # So may a rise that stays, if another line has run since, and no call here held the GIL.
            is_placed = previous or (stack and not is_over and (late or not self._has_skipped_a_line(stack)))
            self._add(site, rise, stack, is_guess=stack is None or not is_placed)
            return
        # The last place was still rising, so some of this is its tail.
        tail = min(rise if is_over or stack is None else rise // 2, 2 * previous.largest_rise)
        tail = rise if is_over and not late else tail
        self._add(previous, tail, None, is_guess=False)
        if rise > tail:
            self._add(site, rise - tail, stack, is_guess=not late or is_over or stack is None)

    def _note_top(self, earlier: int, rss: int) -> None:
        """If the top came between two looks, go by a later turn of the loop that is seen near it."""
        site, is_near = self._rising, rss - self.shares.start >= NEAR_TOP * self.rise
        is_again = (
            site and site.charged > self.shares.held.get(site, 0) and site.largest_rise >= self.rise / 4
        )
        if self.shares.top - earlier >= self.rise / 10:
            self._has_seen_top = is_near
        elif site and is_again and is_near and not self._has_seen_top:
            self.shares.fall(site.largest_rise)  # some of this turn went to the lines before it
            self.shares.rise(site, site.largest_rise)
            self.shares.at_top, self._has_seen_top = dict(self.shares.held), True

    def _charge_results(self, rise: int, stack: Stack) -> int:
        """Charge finished lines by the size of their results, since a look can come after the next began."""
        left = rise
        for depth, result in stack.results:
            frame, maker = stack.users[depth - 1], stack.moved_to(result.maker, depth)
            since = bytecode.instruction_at(frame.code, (self.offsets or {}).get(id(frame.code), 0)).offset
            if result.maker.offset < since <= frame.offset:
                continue  # it had ended by the last look
            place = maker.users[-1].place
            owed = result.written() - sum(
                share for site, share in self.shares.held.items() if site.is_within(place)
            )
            seen = self._rising if self._rising and self._rising.is_within(place) else None
            if (share := min(owed, left)) >= NOISE and owed <= 1.1 * left:
                is_guess = not seen and place != stack.users[-1].place
                self._add(seen or self.site_of(maker), share, None if seen else maker, is_guess=is_guess)
                left -= share
            self._rising = None if seen else self._rising
        return rise - left

    def _has_skipped_a_line(self, stack: Stack) -> bool:
        ended = stack if self.offsets is None else _last_call_to_end(stack, self.offsets, late=False)
        return ended.users[-1].place != stack.users[-1].place

    def _add(self, site: CallSite, rise: int, stack: Stack | None, *, is_guess: bool) -> None:
        self.shares.rise(site, rise)
        site.charged += rise
        site.guessed += rise if is_guess else 0
        if stack and (rise > site.largest_rise or self._is_much_higher(self.shares.rss, site)):
            site.stack, site.largest_rise = stack, max(rise, site.largest_rise)
            site.height = max(site.height, self.shares.rss - self.shares.start)
            site.call = site.call or call_name(stack)


def _last_call_to_end(stack: Stack, offsets: dict[int, int], *, late: bool) -> Stack:
    """Place an unseen spike on the last call or operator to end in the outermost frame that has moved on."""
    # A late look may have waited for the very call that it finds.
    for depth, frame in enumerate(stack.users[:-1] if late else stack.users, 1):
        ran = bytecode.run_between(frame.code, offsets.get(id(frame.code), 0), frame.offset)[1:]
        was_deepest = id(frame.code) == next(iter(offsets), None)  # so its call then may be to blame too
        for one in ran if was_deepest else ran[:-1]:
            is_argument = one.line >= frame.line and depth < len(stack.users)
            if (one.operator or one.name in bytecode.CALLS) and not is_argument:
                return stack.moved_to(one, depth)
    return stack


def was_deleted(made: Stack | None, top: Stack | None) -> bool:
    """Tell whether a line's result met a `del` before the top. The next line may have refilled it unseen."""
    if not (made and top and made.site[:2] == top.site[:2]):
        return False
    code, line, offset, *_ = made.users[-1]
    ran = bytecode.run_between(code, offset, top.users[-1].offset)
    deleted = (name for one in ran if one.name.startswith("DELETE_") for name in one.names)
    return any(bytecode.assignment_line(code, ran[0].offset, name) == line for name in deleted)


def _operator_that_held_the_gil(stack: Stack) -> Stack | None:
    """Return the stack as it was in an operator such as `b"x" * n`, if one has only just run."""
    users = stack.users
    if any(frame.offset > bytecode.entry_offset(frame.code) for frame in stack.library):
        return None
    types = stack.local_types
    if len(users) > 1 and not stack.library and users[-1].offset <= bytecode.entry_offset(users[-1].code):
        users, types = users[:-1], {}
    frame = users[-1]
    for instruction, result in bytecode.operators_just_run(frame.code, frame.offset):
        if result is None:
            # Most likely it made an argument, as in `bytearray(2 * n)`. Only `len` is sure to take nothing.
            is_harmless = bytecode.callee(frame.code, frame.offset) == ("len",)
            is_suspect = instruction.line != frame.line or is_harmless
        else:
            kind = types.get(result, type(dict.get(frame.globals, result)))
            is_suspect = any(kind is one for one in (*MADE_WITH_THE_GIL, NoneType))  # None if deleted already
        if is_suspect:
            return stack.moved_to(instruction, len(users))
    return None
