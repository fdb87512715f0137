"""`%memwatch guard`, `%memwatch overflow`, the view's control for both, and what is said after a stop."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable

from jupyter_memwatch import clock, libraries
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.messages import Outcome
from jupyter_memwatch.model import NearLimit
from jupyter_memwatch.overflow import library
from jupyter_memwatch.overflow.folder import choose_folder, room_in
from jupyter_memwatch.overflow.library import Unavailable
from jupyter_memwatch.probes.process import own_memory
from jupyter_memwatch.recorder import notebooks
from jupyter_memwatch.recorder.recorder import Recorder
from jupyter_memwatch.text import format_size, parse_size

DEFAULT_SIZE = "90%"

_LOOK_SECONDS = 0.3  # after a stop, to see whether memory goes on growing
_NOISE = 2**20
_BARE_NUMBER = re.compile(r"\d{1,4}(\.\d*)?")  # nobody means so few bytes
_INTACT = "Your variables are intact."
_FOR_WHOLE_RUN = "Overflow stays on for this whole run."


def no_overflow(error: Unavailable) -> Refusal:
    return Refusal(f"Overflow can't start, because {error}. {error.remedy}")


class NearLimitControl:
    """What is typed isn't remembered, since the notebook has the line that sets it."""

    def __init__(
        self, recorder: Recorder, kernel_id: str | None, notebook: str | None, start: Callable[[], None]
    ) -> None:
        """`start` starts watching."""
        self._recorder, self._start = recorder, start
        self._kernel_id, self._first_path = kernel_id, notebook

    def guard(self, size: str) -> Outcome:
        if self._recorder.protection.is_for_whole_run:
            return Outcome(_FOR_WHOLE_RUN)
        if size.lower() != "off":
            return self._stop_cells(size or DEFAULT_SIZE)
        if self._recorder.protection.mode == "disk":
            return Outcome("The guard is off. Overflow is on.")
        return self.choose("off")

    def overflow(self, size: str, folder: str | None, *, for_whole_run: bool = False) -> Outcome:
        protection = self._recorder.protection
        if size.lower() != "off":
            outcome = self._use_disk(size, folder)
            protection.is_for_whole_run |= for_whole_run
            return outcome
        if protection.is_for_whole_run:
            return Outcome(_FOR_WHOLE_RUN)
        if protection.mode == "stop":
            return Outcome("Overflow is off. The guard is on.")
        self.choose("off")
        library.settle()
        left = own_memory().overflow
        return Outcome(
            "Overflow is off." + f" The {format_size(left)} on disk stays until it is freed." * bool(left)
        )

    def choose(self, mode: NearLimit) -> Outcome:
        """Set the view's control, and remember it for the notebook."""
        outcome = self._apply(mode)
        notebooks.remember_choice(self._kernel_id, self._first_path, mode)
        return outcome

    def restore(self) -> None:
        """As watching starts, put the control where the notebook left it. The guard is the next best."""
        if (mode := notebooks.choice_of(self._kernel_id, self._first_path)) == "off":
            return
        try:
            self._apply(mode)
        except Refusal as refusal:
            self._apply("stop")
            self._recorder.protection.problem = f"{refusal} The guard is on instead."

    def explain(self, error: BaseException) -> str | None:
        """After a cell that failed: how it was stopped, if it was."""
        protection = self._recorder.protection
        refused = protection.refused if protection.refused and libraries.shortage_in(error) else 0
        if not (protection.message or refused):
            return None
        if protection.mode == "disk":
            return self._why_overflow_failed()
        way_on = "To finish the cell, type `%memwatch overflow` and run it again. Or free"
        way_on = f"{way_on if library.is_possible() else 'Free'} some memory (%memwatch advice)"
        if protection.message:
            stop = f"{protection.message} {_further_growth()}"
        else:
            asked = format_size(refused)
            stop = f"The memory guard refused a request for {asked}, which would not have fitted. "
        return f"{stop}{_INTACT} {way_on}, or lift the guard (%memwatch guard off)."

    def _why_overflow_failed(self) -> str:
        protection = self._recorder.protection
        if protection.is_disk_full or not protection.message:
            return (
                f"Overflow has no more room on its disk: it leaves {format_size(protection.kept_free)} free "
                "(see MEMWATCH_KEEP_FREE), and a quota may allow less. "
                f"{_INTACT} Make room there, or name another disk with `%memwatch overflow --dir DIR`."
            )
        return (
            f"{protection.message} Overflow could move no more: with a GPU or a like device open, it takes "
            f"only new blocks of 1 MiB or more. {_INTACT}"
        )

    def _apply(self, mode: NearLimit) -> Outcome:
        if mode == "stop":
            return self._stop_cells(DEFAULT_SIZE)
        if mode == "disk":
            return self._use_disk("", None)
        with self._recorder.protecting() as protection:
            protection.turn_off()
        return Outcome("The guard is off.")

    def _stop_cells(self, size: str) -> Outcome:
        if sys.platform == "win32":
            raise Refusal("There is no guard on Windows, where the sampler can't interrupt a cell.")
        threshold = self._parse(size, "the guard", "90%")
        self._start()
        message = f"The guard will stop a cell that grows towards {format_size(threshold)}"
        family = folder = None
        try:
            family = library.start()
            folder = choose_folder(None)
            message += ", even within a single call."
        except Unavailable as error:
            lacking = "a call that can't be refused, as polars' can't" if family else "a single call into C"
            message += f". It can't stop {lacking}, because {error}."
        with self._recorder.protecting() as protection:
            message += " Overflow is now off." * (protection.mode == "disk")
            protection.own_limit = None if size == DEFAULT_SIZE else threshold
            protection.stop_cells(threshold, family, folder)
        if threshold < (used := own_memory().firm):
            message += f" Warning: the kernel holds {format_size(used)} already, so any growth is stopped."
        return Outcome(message)

    def _use_disk(self, size: str, wanted_folder: str | None) -> Outcome:
        budget = self._parse(size, "overflow", "half") if size else None
        try:
            library.check_system()
            folder, family = choose_folder(wanted_folder), library.start()
        except Unavailable as error:
            raise no_overflow(error) from None
        self._start()
        ram = self._recorder.ram()
        with self._recorder.protecting() as protection:
            protection.use_disk(parse_size(DEFAULT_SIZE, ram.limit), budget, family, folder)
        message = (
            f"Overflow is on. Past {format_size(protection.budget)} of RAM, memory goes to private files in "
            f"{folder}, where there is room for {format_size(room_in(folder))}."
        )
        if ram.limit_source == "RLIMIT_AS":
            message += (
                " Warning: the limit here is on address space (ulimit -v), which files count against too."
            )
        return Outcome(message)

    def _parse(self, size: str, subject: str, default: str) -> int:
        if _BARE_NUMBER.fullmatch(size):
            raise Refusal(f"{size} has no unit. Write {size}% for a share of the limit, or {size}GB.")
        limit = self._recorder.ram().limit
        threshold = parse_size(size, limit)
        if limit is not None and threshold > limit:
            raise Refusal(
                f"{size} is above the limit of {format_size(limit)}, so {subject} would come too late. "
                f"Give a smaller size, or none for {default} of the limit."
            )
        return threshold


def _further_growth() -> str:
    before = own_memory()
    clock.sleep(_LOOK_SECONDS)
    after = own_memory()
    grown = after.firm + after.overflow - before.firm - before.overflow
    if grown < _NOISE:
        return ""
    return (
        f"Memory is still growing, by {format_size(grown)} in {_LOOK_SECONDS} s: an interrupt doesn't reach "
        "other threads. Stop them yourself, for an executor with .shutdown(cancel_futures=True). "
    )
