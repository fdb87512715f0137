"""Training loops that the user wrote in torch.

A run begins with an optimizer's first step, and ends with its statement or when another optimizer is
made. An epoch is a pass over a DataLoader in which an optimizer stepped, with the validation after it.
Outside a run, a pass with gradients off is an evaluation.

Even hooks that return at once would add 1% to a short step. So among such steps they rest, until the next
pass, optimizer, statement or beat of the ticker.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, Literal, NamedTuple

from jupyter_memwatch import clock
from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.torch.dynamo import keep_dynamo_out
from jupyter_memwatch.libraries.torch.marks import StepMarks
from jupyter_memwatch.libraries.torch.step_hooks import StepHooks
from jupyter_memwatch.libraries.torch.trainers import batch_size_of
from jupyter_memwatch.model import RunKind
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.training.runs import OpenRun, Runs, SameFrame, Style, statement_frame

_STYLE = Style(has_end=False, is_rationed=True, rank=1, frees_each_step=True)
_MAX_PASSES = 64
_SHORT_STEP = 0.01  # seconds
_ITERATOR = "torch.utils.data.dataloader", "_BaseDataLoaderIter"
_SIZED_BY = (
    "builtins",
    "numpy",
    "torch",
    "torchvision",
    "datasets",
)  # their lengths run no code of the user's


class _Pass(NamedTuple):
    """One pass over a DataLoader."""

    number: int = 0  # in the order in which they began
    loop: object = None  # equal for passes over one data set from one place in the code


class Loops:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._marks = StepMarks(runs)
        self._run: OpenRun | None = None
        self._step_hooks = StepHooks()
        self._batches = Target(*_ITERATOR, "__next__", self._on_batch)
        self._is_resting, self._stepped_at = False, 0.0
        self._passes: dict[int, _Pass] = {}  # by the iterator's id
        self._count = 0
        self._feeding = _Pass()  # it gave the latest batch
        self._training = _Pass()  # it is the latest epoch
        self._has_stepped = False  # in the latest epoch
        self._size: int | None = None  # of the latest training batches
        self._last_batch: int | None = None  # its number, if it is short
        self._last_size = 0
        # Most batches and steps change nothing here, and a small model makes thousands a second.
        self._settled_iterator: int | None = None
        self._settled_run: OpenRun | Literal[False] | None = False

    def targets(self) -> list[Target]:
        self._runs.faults.shield(self._hook_steps)
        self._runs.on_cell_begin = self._marks.begin_cell
        self._runs.on_update = self._marks.on_update
        self._runs.on_check = self._wake_if_safe
        return [
            Target("torch.optim.optimizer", "Optimizer", "__init__", self._on_new_optimizer),
            Target(*_ITERATOR, "__init__", self._wake),
            Target(*_ITERATOR, "_reset", self._wake),  # with persistent workers
            self._batches,
            self._marks.backward,
        ]

    def _hook_steps(self) -> None:
        module = sys.modules.get("torch.optim.optimizer")
        register = [
            safe.attribute(module, f"register_optimizer_step_{when}_hook") for when in ("pre", "post")
        ]
        is_compiling = safe.attribute(sys.modules.get("torch.compiler"), "is_dynamo_compiling")
        if self._step_hooks or None in register or is_compiling is None:
            return
        runs, marks, allowance = self._runs, self._marks, self._marks.allowance
        on_update, on_step = runs.faults.shielded(marks.on_update), runs.faults.shielded(self._on_step)
        rest = runs.faults.shielded(self._rest)

        # torch.compile would trace our code along with the user's.
        def before(optimizer: Any, *_: object) -> None:
            if not is_compiling() and marks.step:
                on_update(optimizer, sys._getframe(1))

        def after(optimizer: Any, *_: object) -> None:
            if is_compiling():
                return
            now = clock.monotonic()
            if marks.step or runs.current is not self._settled_run or now >= allowance.spent_until:
                on_step(optimizer)
            elif now - self._stepped_at < _SHORT_STEP:
                rest()
            self._stepped_at = now

        for add, hook in zip(register, (before, after), strict=True):
            keep_dynamo_out(hook.__code__)
            self._step_hooks.add(add, hook)
        runs.on_stop.callback(self._step_hooks.remove)

    def _rest(self) -> None:
        awaits_last_batch = self._last_batch is not None and self._marks.wants_another_size()
        if self._step_hooks.are_alone and not awaits_last_batch:
            self._step_hooks.take_out()
            self._runs.switch(self._batches, on=False)
            self._is_resting = True

    def _wake(self, *_: object) -> None:
        if self._is_resting:
            self._is_resting = False
            self._step_hooks.put_back()
            self._runs.switch(self._batches, on=True)

    def _wake_if_safe(self, is_stepping: bool) -> None:
        if self._is_resting and (not is_stepping or self._step_hooks.are_alone):
            self._wake()

    def _on_new_optimizer(self, optimizer: Any, caller: FrameType) -> None:
        self._hook_steps()
        self._wake()
        self._runs.end(self._run)
        self._marks.on_new_optimizer(optimizer, caller)

    def _on_batch(self, iterator: Any, caller: FrameType) -> None:
        is_settled = id(iterator) == self._settled_iterator and 0 < iterator._num_yielded != self._last_batch
        if is_settled and not self._marks.step:
            return
        state = safe.attributes(iterator)
        taken, size = state.get("_num_yielded"), batch_size_of(state.get("_index_sampler"))
        self._settled_iterator, self._settled_run = id(iterator) if taken else None, False
        if taken == 0:
            self._begin_pass(id(iterator), (id(state.get("_dataset")), id(caller.f_code), caller.f_lasti))
        self._feeding = self._passes.get(id(iterator), self._feeding)
        if not sys.modules["torch"].is_grad_enabled():
            # A first batch alone may be only a look, as in next(iter(loader)).
            if taken == 1 and not self._is_in("fit"):
                self._begin("evaluate")
            return
        if taken == 0:
            rows = _length(state.get("_dataset"))
            is_short = rows and size and rows % size and not state.get("_drop_last")
            self._last_batch, self._last_size = divmod(rows or 0, size or 1) if is_short else (None, 0)
        has_new_size = taken == 0 and size != self._size
        if has_new_size or (taken == self._last_batch and self._marks.wants_another_size()):
            self._marks.ask_for(2)  # a trainer may fetch one batch ahead
        self._size = size
        self._marks.on_batch(tuple(filter(None, (size, self._last_size))))

    def _begin_pass(self, iterator: int, loop: object) -> None:
        if len(self._passes) > _MAX_PASSES:
            self._passes.clear()
        self._count += 1
        self._passes[iterator] = _Pass(self._count, loop)
        if self._is_in("evaluate"):
            self._runs.end(self._run)
        elif self._has_stepped and loop == self._training.loop and sys.modules["torch"].is_grad_enabled():
            self._next_epoch()  # the same loop again, so there is no need to wait for its first step

    def _on_step(self, optimizer: Any) -> None:
        if self._runs.current is not self._settled_run:
            self._follow_epochs()
        self._marks.on_step_end(optimizer)

    def _follow_epochs(self) -> None:
        if not self._is_in("fit"):
            self._begin("fit")
        elif self._has_stepped and self._feeding.number > self._training.number:
            self._next_epoch()
        if self._feeding.number > self._training.number:
            self._training = self._feeding
        self._has_stepped, self._settled_run = True, self._runs.current or False

    def _next_epoch(self) -> None:
        if self._run and self._is_in("fit"):
            self._has_stepped = False
            self._runs.next_epoch(self._run)

    def _begin(self, kind: RunKind) -> None:
        if self._runs.is_outranked(_STYLE):
            return
        frame = SameFrame.of(statement_frame(sys._getframe(1), self._runs.namespace))
        self._run, self._training = OpenRun(kind, frame, "torch", _STYLE), self._feeding
        self._runs.begin(self._run)
        self._runs.next_epoch(self._run, 0)

    def _is_in(self, kind: RunKind) -> bool:
        return self._run is not None and self._run.kind == kind and self._runs.is_open(self._run)


def _length(dataset: Any) -> int | None:
    owner = next((one for one in safe.bases(type(dataset)) if "__len__" in safe.class_dict(one)), None)
    is_streamed = safe.is_a(dataset, sys.modules["torch.utils.data"].IterableDataset)
    return len(dataset) if owner and not is_streamed and safe.package_of(owner) in _SIZED_BY else None
