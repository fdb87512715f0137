"""Measures a few training steps, by marking the start of the backward pass and both ends of the update.

The first two steps of a run are measured, and an epoch's short last batch. After that a step is looked at
only as the allowance permits, and its graph is read only if its size is new.
"""

from __future__ import annotations

import sys
import threading
from dataclasses import dataclass, field, replace
from types import CodeType, FrameType
from typing import Any

from jupyter_memwatch.heap.idle import resident_free
from jupyter_memwatch.libraries.torch import models
from jupyter_memwatch.libraries.torch.dynamo import keep_dynamo_out
from jupyter_memwatch.libraries.torch.optimizers import Optimizers
from jupyter_memwatch.libraries.torch.passes import ForwardPass, phase_of, read_failure, read_forward_pass
from jupyter_memwatch.libraries.torch.stack import is_users, trace_to
from jupyter_memwatch.libraries.torch.trainers import TorchTrainer, optimizer_place
from jupyter_memwatch.model import RAM, Phase
from jupyter_memwatch.probes import allocators
from jupyter_memwatch.probes.malloc import read_malloc
from jupyter_memwatch.recorder.spans import OpenSpan
from jupyter_memwatch.training.allowance import Allowance
from jupyter_memwatch.training.calibration import Level, calibrated, level_of
from jupyter_memwatch.training.calls import Call
from jupyter_memwatch.training.log import Trace
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.training.runs import Runs
from jupyter_memwatch.training.steps import TrainingStep

_FIRST_STEPS = 2  # an optimizer makes its state in the first
_MOST_GRANTS = 16  # in one cell, whatever they cost
_TINY = 2**20
_PASSES = 2  # of a step that accumulates, since the second is the first to find gradients
_HIGHER, _LOWER, _NOISE = 1.02, 0.9, 2**20  # of a forward pass's rise, beside the highest known
_MOST_RESTARTS = 4


@dataclass
class _OpenStep:
    thread: int = field(default_factory=threading.get_ident)
    span: OpenSpan | None = None  # of the phase in progress
    in_use: int | None = None  # by malloc, when that began
    levels: dict[Phase, Level] = field(default_factory=dict)
    lines: dict[Phase, tuple[CodeType, int]] = field(default_factory=dict)
    forward: ForwardPass | None = None
    memory: str = RAM
    passes: int = 0
    restarts: int = 0  # batches and updates with no backward pass before them
    had_state: bool = True
    of_loader: tuple[int, ...] = ()  # the sizes that its loader gives: the usual, and the last


class StepMarks:
    def __init__(self, runs: Runs) -> None:
        self._runs, self._log = runs, runs.log
        self.allowance = Allowance()
        self.step: _OpenStep | None = None  # the hooks do nothing while this is None
        self.backward = Target(
            "torch._tensor", "Tensor", "backward", self.on_backward, keep_dynamo_out, marks_steps=True
        )
        self._owed = self._grants = 0
        self._rises: list[int] = []  # of the forward passes that were read in this run
        self._run: object = None
        self._stepped: set[int] = set()  # the ids of its optimizers
        self._optimizers = Optimizers()
        self._log.failed_step = self._failed_step

    def begin_cell(self) -> None:
        self.step, self._owed, self._grants = None, 0, 0
        self.allowance.renew()
        if self._optimizers.any_alive:
            self.step, self._owed = _OpenStep(), _FIRST_STEPS
            self._runs.switch_marks(on=True)

    def on_new_optimizer(self, optimizer: Any, caller: FrameType) -> None:
        self._optimizers.add(optimizer, optimizer_place(optimizer, trace_to(caller, self._runs.namespace)))
        if self.ask_for(_FIRST_STEPS):
            self.step = _OpenStep()

    def ask_for(self, steps: int) -> bool:
        """Have the next steps measured, unless a cell keeps on asking."""
        self.allowance.follow_this_thread()
        self._grants += steps > self._owed
        if self._grants > _MOST_GRANTS and self.allowance.is_spent:
            return False
        self._owed, self.step = max(self._owed, steps), self.step or _OpenStep()
        self._runs.switch_marks(on=True)
        return True

    def wants_another_size(self) -> bool:
        highest = self._log.highest(self._runs.current)
        return highest is not None and not self._log.book.has_two_sizes(highest)

    def on_batch(self, sizes: tuple[int, ...]) -> None:
        """Begin the step anew, so that what came before it is no part of its forward pass."""
        if (step := self._own_step()) and not step.passes:
            with self.allowance.spending():
                step.of_loader = sizes
                self._restart(step)

    def on_backward(self, loss: Any, caller: FrameType) -> None:
        if self.step is None or (step := self._own_step()) is None or step.passes >= _PASSES:
            return
        with self.allowance.spending():
            is_owed, step.passes = self._owed > 0, step.passes + 1
            self._owed -= is_owed and step.passes == 1  # now, so that a graph that can't be read counts too
            trace = trace_to(caller, self._runs.namespace)
            if step.passes > 1:  # the span has a backward pass in it too
                step.span = None
                step.levels.clear()
            ended = self._mark(step, None)
            if is_owed or step.passes > 1 or self._is_new_size(step, ended):
                call = self._log.call_in(trace) or TorchTrainer(kind="fit")
                step.forward = read_forward_pass(loss, trace, call, self._runs.namespace, step.of_loader)
            if step.forward is None or (memory := self._memory_of(step.forward.device)) is None:
                self.step = None
                return
            step.memory, step.lines["backward"] = memory, _users_line(trace)
            step.levels["forward"] = level_of(
                ended[0] or step.span, memory, *ended[1:], is_point=not ended[0]
            )

    def on_update(self, optimizer: Any, caller: FrameType) -> None:
        if (step := self._own_step()) and step.forward and "backward" not in step.levels:
            with self.allowance.spending():
                self._mark(step, "backward")
                step.had_state = any(True for _ in models.state_of(optimizer))
                step.lines["optimizer"] = _users_line(trace_to(caller, self._runs.namespace))

    def on_step_end(self, optimizer: Any) -> None:
        self.allowance.follow_this_thread()
        if self.step and self._own_step() is None:
            return
        step, run, self.step = self.step, self._runs.current, None
        is_due = step is None and not self.allowance.is_spent  # asked first, since spending begins a new wait
        if not (step or is_due or self._owed) and run is self._run:
            # Nothing to measure. Spending here would restart the wait, so it might never end.
            self._runs.switch_marks(on=False)
            return
        with self.allowance.spending():
            if run is not self._run:
                self._run, self._rises, self._stepped = run, [], set()
                self.ask_for(1)
                self._optimizers.add(optimizer, None)
            if step and step.forward and run and run.kind == "fit":
                self._mark(step, "optimizer" if "backward" in step.levels else "backward")
                self._record(run, step, step.forward, optimizer)
                if self._stepped and id(optimizer) not in self._stepped:  # as in a GAN, where they take turns
                    self.ask_for(len(self._stepped) + 1)
                self._stepped.add(id(optimizer))
            elif step and not step.passes:  # another optimizer, after the same backward pass
                self._restart(step)
                return
        if is_due or self._owed or not self.allowance.is_spent:
            with self.allowance.spending():
                self.step = _OpenStep(of_loader=step.of_loader if step else ())
                self._mark(self.step, None)
        else:
            self.step = None
        self._runs.switch_marks(on=self.step is not None)

    def _restart(self, step: _OpenStep) -> None:
        step.restarts += 1
        self.step = step if step.restarts <= _MOST_RESTARTS else None
        if self.step:
            self._mark(step, None)
        else:  # it is no training, or none that we can see
            self._owed = 0

    def _own_step(self) -> _OpenStep | None:
        step = self.step
        if step and step.span is None:  # it has not begun, so whichever thread trains takes it
            step.thread = threading.get_ident()
        if step is None or step.thread != threading.get_ident() or not self._runs.is_on:
            return None
        # While a CUDA graph is captured, a copy to the host is an error.
        is_capturing = (
            allocators.torch_cuda_started() and sys.modules["torch.cuda"].is_current_stream_capturing()
        )
        return None if is_capturing else step

    def _mark(self, step: _OpenStep, ending: Phase | None) -> tuple[OpenSpan | None, int | None, int | None]:
        """Begin a phase. Return the span that ends, with what malloc had in use at both of its ends."""
        span, before, malloc = step.span, step.in_use, None if step.memory != RAM else read_malloc()
        step.span = self._runs.recorder.next_phase(span)
        step.in_use = malloc.in_use + malloc.mapped if malloc else None
        if ending and span:
            step.levels[ending] = level_of(span, step.memory, before, step.in_use)
        return span, before, step.in_use

    def _is_new_size(self, step: _OpenStep, ended: tuple[OpenSpan | None, int | None, int | None]) -> bool:
        highest = self._log.highest(self._runs.current)
        if highest is None or ended[0] is None or not self._rises:
            return True
        level = level_of(ended[0], highest.memory, *ended[1:])
        least, most, margin = min(self._rises), max(self._rises), highest.footprint.activations
        if level.rise > most + max(_NOISE, (_HIGHER - 1) * margin):
            return True
        return level.rise < least - max(_NOISE, (1 - _LOWER) * margin) and self.wants_another_size()

    def _memory_of(self, device: Any) -> str | None:
        if device.type == "mps":
            allocators.note_mps_tensor()
        return {"cpu": RAM, "mps": "mps"}.get(device.type) or (
            self._runs.recorder.uuid_of(device.index) if device.type == "cuda" else None
        )

    def _record(self, run: object, step: _OpenStep, forward: ForwardPass, optimizer: Any) -> None:
        if not all(level.is_known for level in step.levels.values()):
            return
        expected = forward.with_optimizer(step.memory, optimizer, self._optimizers.place_of(optimizer))
        is_tiny = expected.peak < _TINY  # a closer look, or a second step, would show only noise
        malloc = read_malloc() if step.memory == RAM and not is_tiny else None
        measured, kept = calibrated(
            expected,
            step.levels,
            gradients=(forward.old_gradients, forward.gradients(optimizer)),
            still_held=forward.still_held,
            had_state=step.had_state,
            idle=resident_free(malloc) if malloc else 0,
        )
        phase = measured.footprint.phase
        code, line = step.lines.get(phase) or step.lines["backward"]
        if phase == "forward" and isinstance(measured.call, TorchTrainer):
            line = measured.call.forward_line() or line
        if step.memory == RAM and is_tiny:
            measured, self._owed = replace(measured, footprint=measured.steady), 0
        if not step.levels["forward"].is_point:
            self._rises.append(step.levels["forward"].rise)
        self._log.add(run, replace(measured, at=self._log.locate(code, line)), kept_by_malloc=kept)

    def _failed_step(self, trace: Trace, call: Call, memory: str) -> TrainingStep | None:
        """Describe a step that ran out of memory, by its graph, an earlier step's, or its weights alone."""
        phase, step, optimizer = phase_of(trace), self.step, self._optimizers.used_in(trace)
        has_graph = step is not None and phase != "forward" and step.memory == memory
        forward = (step.forward if step and has_graph else None) or read_failure(
            trace, call, self._runs.namespace, optimizer
        )
        if forward is None or (memory == RAM and forward.device.type != "cpu"):
            return None
        failed = forward.with_optimizer(memory, optimizer, self._optimizers.place_of(optimizer))
        earlier = self._log.book.latest(memory, failed.weights, failed.footprint.gradients)
        if failed.footprint.ops and step:
            level, footprint = step.levels["forward"], failed.footprint
            state = sum(models.sizes_on(forward.device, models.state_of(optimizer)).values()) * step.had_state
            known = failed.weights + forward.old_gradients + state + footprint.activations
            failed = replace(failed, other=max(0, int(level.resident - known)))
        elif earlier and failed.batch_size and failed.batch_size > (earlier.batch_size or 0):
            failed = replace(earlier.at_batch(failed.batch_size), call=failed.call, at=None)
        return replace(failed, failed_in=phase)


def _users_line(trace: Trace) -> tuple[CodeType, int]:
    frame, line = next((pair for pair in reversed(trace) if is_users(pair[0])), trace[-1])
    return frame.f_code, line
