"""Runs and epochs of any framework. A library's hooks drive them; the recorder and the rules listen."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple

from jupyter_memwatch import clock
from jupyter_memwatch.errors import Faults
from jupyter_memwatch.heap import safe
from jupyter_memwatch.model import Epoch, RunKind
from jupyter_memwatch.recorder.recorder import Recorder
from jupyter_memwatch.training.allowance import Allowance
from jupyter_memwatch.training.calls import Array, Call
from jupyter_memwatch.training.log import TrainingLog
from jupyter_memwatch.training.method_hooks import MethodHooks, Target
from jupyter_memwatch.unpatched import os

_FIRST_EPOCHS, _FIRST_RUNS = 10, 6  # of a run and of a statement; always measured, which shows a leak


class Unit(NamedTuple):
    """The words for one step of some work."""

    each: str  # as in "30 MB an epoch"
    plural: str | None = None  # for steps that are worth counting


EPOCH = Unit("an epoch", "epochs")


class Style(NamedTuple):
    """How a framework's runs behave."""

    step: Unit = EPOCH
    has_end: bool = True  # its hooks report the end; otherwise a run ends when its frame has gone
    is_rationed: bool = False  # its runs or epochs can be too quick to measure each one
    rank: int = 2  # a run that begins inside one of a lower rank takes over
    frees_each_step: bool = False  # so a steady rise within one epoch is suspect too
    builds_model: bool = False  # the model is meant to grow


class CallBegins(NamedTuple):
    """A Keras model has been called, and has not yet touched its data."""

    call: Call
    model: Any  # keep no reference to it


class SlicingBegins(NamedTuple):
    """A data set is about to copy these arrays."""

    arrays: tuple[Array, ...]


class RunBegins(NamedTuple):
    kind: RunKind
    style: Style = Style()


class EpochEnds(NamedTuple):
    kind: RunKind
    epoch: Epoch
    firm: int  # RAM at its end, less the pages of files
    covers: int = 1  # quick epochs are measured several at a time


class RunEnds(NamedTuple):
    """The run has finished; one that fails ends with no event, if its framework reports ends."""

    kind: RunKind
    style: Style = Style()


class Tick(NamedTuple):
    """Up to twice a second while a cell runs, on our own thread."""

    in_run: bool


class ClusterChanged:
    """The figures of a cluster, or what is being gathered from it, have changed."""


Event = CallBegins | SlicingBegins | RunBegins | EpochEnds | RunEnds | Tick | ClusterChanged


@dataclass(frozen=True)
class SameFrame:
    """Recognises a frame without keeping it, or its locals, alive."""

    address: int
    code: CodeType

    @classmethod
    def of(cls, frame: FrameType) -> SameFrame:
        return cls(id(frame), frame.f_code)

    def __call__(self, frame: FrameType) -> bool:
        return id(frame) == self.address and frame.f_code is self.code


@dataclass(eq=False)
class OpenRun:
    kind: RunKind
    is_run_frame: Callable[[FrameType], object]  # picks out a frame that is on the stack for the whole run
    framework: str | None = None
    style: Style = field(default=Style())
    owner: int | None = None  # the id of the trainer or estimator, by which later hooks find the run
    thread: int = field(default_factory=threading.get_ident)
    epoch: int = -1  # the latest to begin
    measured_from: int = 0  # the first epoch of the open measurement
    next_due: int = 0  # from this epoch on, one is measured whatever it costs

    def may_be_alive(self) -> bool:
        stack = safe.stack_of(self.thread)
        return stack is None or any(map(self.is_run_frame, stack))


class Runs:
    """Records one run at a time: a run inside another, or beside it, counts as part of the first."""

    def __init__(
        self,
        recorder: Recorder,
        log: TrainingLog,
        namespace: Mapping[str, Any],
        listener: Callable[[Event], object],
        lock: AbstractContextManager[object],
        faults: Faults,
    ) -> None:
        self.namespace, self.faults = namespace, faults
        self.cut_short = False  # the latest run began its batches and never finished them
        self.recorder, self._listener, self._lock = recorder, listener, lock
        self.log = log
        # The library that measures steps sets these. A trainer calls the second if its optimizer can't.
        self.on_cell_begin: Callable[[], None] = lambda: None
        self.on_update: Callable[[Any, FrameType], None] = lambda *_: None
        self.on_check: Callable[[bool], None] = lambda _: None  # given whether another thread may be in a run
        self._process: int | None = None  # None while stopped; a forked child must record nothing
        self.current: OpenRun | None = None
        self._measured_runs = 0  # in this statement
        self._has_been_asked = False  # to begin a run
        self._hooks, self._allowance = MethodHooks([], faults), Allowance()
        self.on_stop = ExitStack()  # for hooks that a library places by itself

    @property
    def is_on(self) -> bool:
        return self._process == os.getpid()

    @property
    def in_run(self) -> bool:
        return self.current is not None

    def is_busy(self) -> bool:
        """Tell whether a run is open, or has begun since this was last asked."""
        has_been_asked, self._has_been_asked = self._has_been_asked, False
        return has_been_asked or self.current is not None

    def would_skip_a_quick_run(self) -> bool:
        """Let a hook that fires for each small fit return at once."""
        self._has_been_asked = True
        is_rationed = self.current is None and self._measured_runs >= _FIRST_RUNS
        return is_rationed and clock.monotonic() < self._allowance.spent_until

    def start(self, targets: Sequence[Target]) -> None:
        self._process, self._hooks = os.getpid(), MethodHooks(targets, self.faults)
        self._hooks.install()

    def stop(self) -> None:
        self._hooks.remove()
        self.on_stop.close()
        with self._lock:
            self._process = None
            self._close()

    def switch(self, target: Target, *, on: bool) -> None:
        self._hooks.switch(target, on=on)

    def switch_marks(self, *, on: bool) -> None:
        self._hooks.switch_marks(on=on)

    def begin_cell(self) -> None:
        self.cut_short = False
        self.log.begin_cell()
        self._check()
        self.on_cell_begin()

    def announce(self, event: CallBegins | SlicingBegins) -> None:
        if self.is_on:
            self.cut_short = False
            self._listener(event)

    def is_open(self, run: OpenRun | None) -> bool:
        return run is not None and self.current is run and self.is_on

    def is_outranked(self, style: Style) -> bool:
        """Tell whether a run of a higher rank is open. It is quick, for hooks that fire at each step."""
        run = self.current
        return run is not None and run.style.rank > style.rank

    def run_of(self, owner: object) -> OpenRun | None:
        run = self.current
        return run if run and run.owner == id(owner) else None

    def begin(self, run: OpenRun) -> None:
        """Begin a run, and for evaluate and predict also its only epoch."""
        if not self.is_on:
            return
        with self._lock:
            if self.current and _contains(self.current, run):
                return
            self._drop()
            if run.style.is_rationed:
                self._allowance.follow_this_thread()
                if self._measured_runs >= _FIRST_RUNS and self._allowance.is_spent:
                    return
            self._measured_runs += 1
            with self._allowance.spending():
                self.current, self.cut_short = run, True
                self.recorder.begin_run(run.kind, run.framework)
                if run.kind != "fit":
                    self.begin_epoch(run, 0)
                self._listener(RunBegins(run.kind, run.style))

    def begin_epoch(self, run: OpenRun, number: int) -> None:
        if self.is_open(run):
            run.epoch = run.measured_from = number
            run.next_due = 4 * number if number >= _FIRST_EPOCHS else 0  # so at least 10, 40, 160, ...
            self.recorder.begin_epoch(number)

    def end_epoch(self, run: OpenRun) -> Epoch | None:
        if not (self.is_open(run) and (epoch := self.recorder.end_epoch())):
            return None
        self._listener(EpochEnds(run.kind, epoch, self.recorder.firm, run.epoch - run.measured_from + 1))
        return epoch

    def next_epoch(self, run: OpenRun, number: int | None = None) -> None:
        """End one epoch and begin another, so that each includes the evaluation that follows it."""
        number = run.epoch + 1 if number is None else number
        if number == run.epoch or self.current is not run:
            return
        if run.style.is_rationed and number < run.next_due and self._allowance.is_spent:
            run.epoch = number
            return
        with self._allowance.spending():
            self.end_epoch(run)
            self.begin_epoch(run, number)

    def next_round(self, owner: object, _caller: FrameType) -> None:
        """Call `next_epoch` as a listener, but only if it is due: a call would show in a round's time."""
        run = self.current
        if run and run.owner == id(owner):
            if run.epoch + 1 < run.next_due and clock.monotonic() < self._allowance.spent_until:
                run.epoch += 1
            else:
                self.next_epoch(run)

    def end(self, run: OpenRun | None) -> None:
        if run and self.is_open(run):
            with self._lock, self._allowance.spending():
                self.end_epoch(run)
                self.cut_short = False
                self._close()
                self._listener(RunEnds(run.kind, run.style))

    def end_run_of(self, owner: object, _caller: FrameType) -> None:
        """Do as `end` does, as a listener."""
        self.end(self.run_of(owner))

    def end_statement(self) -> None:
        self.close_abandoned()
        self._allowance.renew()
        self._measured_runs = 0

    def close_abandoned(self) -> None:
        """Close a run whose frame has gone. A framework says nothing when an error or interrupt ends one."""
        if self.current and self.is_on:
            with self._lock:
                if self.current and not self.current.may_be_alive():
                    self._drop()
        self._check()

    def _check(self) -> None:
        run = self.current
        self.on_check(run is not None and run.thread != threading.get_ident())

    def _drop(self) -> None:
        if self.current and not self.current.style.has_end:
            self.end(self.current)
        self._close()

    def _close(self) -> None:
        if self.current:
            self.current = None
            self.recorder.end_run()
            self._check()


def _contains(outer: OpenRun, run: OpenRun) -> bool:
    """Tell whether `run` counts as a part of `outer`."""
    # With the same frame, it is the next call: the last one failed, or had no way to report its end.
    takes_over = run.is_run_frame == outer.is_run_frame or run.style.rank > outer.style.rank
    return not (takes_over and run.thread == outer.thread) and outer.may_be_alive()


def statement_frame(frame: FrameType, namespace: Mapping[str, Any]) -> FrameType:
    """Return the outermost frame of the notebook's code on this stack, or else of the thread."""
    stack = list(safe.frames(frame))
    return next((one for one in reversed(stack) if one.f_globals is namespace), stack[-1])
