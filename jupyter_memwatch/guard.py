"""`%memwatch guard`, the view's switch, and what the user reads after the guard has acted."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable

from jupyter_memwatch import clock, libraries
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.messages import Outcome
from jupyter_memwatch.probes.process import own_memory
from jupyter_memwatch.recorder import notebooks
from jupyter_memwatch.recorder.ceiling import allowance
from jupyter_memwatch.recorder.recorder import Recorder
from jupyter_memwatch.text import format_size, parse_size
from jupyter_memwatch.unpatched import os

DEFAULT_SIZE = "90%"

_LOOK_SECONDS = 0.3  # after a stop, to see whether memory goes on growing
_NOISE = 2**20
_BARE_NUMBER = re.compile(r"\d{1,4}(\.\d*)?")  # nobody means so few bytes
_REFUSED = re.compile("can't start new thread|failed to map segment|Cannot allocate memory")


class GuardControl:
    def __init__(
        self, recorder: Recorder, kernel_id: str | None, notebook: str | None, start: Callable[[], None]
    ) -> None:
        """`start` starts watching."""
        self._recorder, self._start = recorder, start
        self._kernel_id, self._first_path = kernel_id, notebook

    def command(self, arguments: str) -> Outcome:
        """A typed guard isn't remembered, since the notebook has the line that sets it."""
        words = arguments.split()
        size = " ".join(word for word in words if word != "--hard") or DEFAULT_SIZE
        if size.lower() == "off":
            return self.switch(on=False)
        if "--hard" in words and sys.platform not in ("linux", "win32"):
            raise Refusal("--hard needs Linux. Type `%memwatch guard` to interrupt a growing cell.")
        return self._set(size, hard="--hard" in words)

    def switch(self, *, on: bool) -> Outcome:
        outcome = Outcome("The guard is off.")
        if on:
            outcome = self._set(DEFAULT_SIZE, hard=True)
        else:
            self._recorder.set_guard(None)
        if notebook := self._notebook():
            notebooks.remember_guard(notebook, on=on)
        return outcome

    def restore(self) -> None:
        """As watching starts, put the guard on if the notebook's switch was left on."""
        notebook = self._notebook()
        if notebook and notebooks.is_guarded(notebook):
            self._set(DEFAULT_SIZE, hard=True)

    def explain(self, error: BaseException | None) -> str | None:
        """After a cell: how the guard stopped it, if it did."""
        if stop := self._recorder.guard.message:
            return (
                f"{stop} {_further_growth()}Your variables are intact. "
                "Free some (%memwatch advice), or lift the guard (%memwatch guard off)."
            )
        if error is not None and self._recorder.guard.ended_under_ceiling and _is_refusal(error):
            largest = format_size(allowance(self._recorder.guard.room(own_memory().firm)))
            return (
                f"The hard guard is on, and refuses a request that can't fit, now any over {largest}. "
                "Your variables are intact. It counts what is asked for, even memory that would never be "
                "written, as in a mostly unused np.zeros. To let the request through, at the risk of the "
                "kernel, type `%memwatch guard` without --hard."
            )
        return None

    def _set(self, size: str, *, hard: bool) -> Outcome:
        if sys.platform == "win32":
            raise Refusal("There is no guard on Windows, where the sampler can't interrupt a cell.")
        if _BARE_NUMBER.fullmatch(size):
            raise Refusal(f"{size} has no unit. Write {size}% for a share of the limit, or {size}GB.")
        limit = self._recorder.ram().limit
        threshold = parse_size(size, limit)
        if limit is not None and threshold > limit:
            raise Refusal(
                f"{size} is above the limit of {format_size(limit)}, so the guard would come too late. "
                "Give a smaller size, or none for 90% of the limit."
            )
        self._start()
        self._recorder.set_guard(threshold, hard=hard)
        message = f"The guard will interrupt a cell that grows towards {format_size(threshold)}"
        if self._recorder.guard.is_hard:
            message += ", and refuse a single request that can't fit."
        else:
            message += ". It can't stop a single call into C"
            message += "; add --hard for that." if sys.platform == "linux" else "."
        if threshold < (used := own_memory().firm):
            message += f" Warning: the kernel holds {format_size(used)} already, so any growth is stopped."
        return Outcome(message)

    def _notebook(self) -> str | None:
        if os.environ.get("MEMWATCH_BATCH"):  # `jupyter memwatch run` neither reads nor moves the switch
            return None
        return notebooks.present_path(self._kernel_id, self._first_path)


def _further_growth() -> str:
    before = own_memory().firm
    clock.sleep(_LOOK_SECONDS)
    grown = own_memory().firm - before
    if grown < _NOISE:
        return ""
    return (
        f"Memory is still growing, by {format_size(grown)} in {_LOOK_SECONDS} s: an interrupt doesn't reach "
        "other threads. Stop them yourself, for an executor with .shutdown(cancel_futures=True). "
    )


def _is_refusal(error: BaseException) -> bool:
    if shortage := libraries.shortage_in(error):
        return shortage.where in ("ram", "either") and not shortage.too_big
    return any(type(text) is str and _REFUSED.search(text) for text in error.args)
