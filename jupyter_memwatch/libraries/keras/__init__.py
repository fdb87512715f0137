"""Keras 3 and tf_keras: every fit, evaluate and predict is seen, with no callback from the user."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from functools import partial
from types import FrameType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Adapter, Role
from jupyter_memwatch.libraries.base import Library
from jupyter_memwatch.libraries.keras.calls import call_in_traceback, call_on_stack, run_kind
from jupyter_memwatch.libraries.keras.steps import Steps
from jupyter_memwatch.training.calls import Call
from jupyter_memwatch.training.log import Trace
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.training.runs import CallBegins, OpenRun, Runs


class Keras(Library):
    name = "keras"
    adapters = {"keras.History": Adapter(Role.HISTORY)}
    plain_bases = ("keras.PyDataset", "tf_keras.Sequence")

    def float32_note(self) -> str | None:
        config = sys.modules.get("keras.src.backend.config") or sys.modules.get("tf_keras.src.backend_config")
        if safe.attribute(config, "_FLOATX") != "float32":
            return None
        return "Keras casts its input to float32, so converting loses nothing for training."

    def training_hooks(self, runs: Runs) -> list[Target]:
        steps = Steps(runs)
        announce, join = partial(_announce, runs, steps), partial(_join, runs, steps)
        return [
            Target("keras.src.trainers.trainer", "BaseTrainer", "_assert_compile_called", announce),
            # Its name in earlier releases of Keras 3.
            Target("keras.src.trainers.trainer", "Trainer", "_assert_compile_called", announce),
            Target("keras.src.callbacks.callback_list", "CallbackList", "set_params", join),
            Target("tf_keras.src.engine.training", "Model", "_assert_compile_was_called", announce),
            Target("tf_keras.src.callbacks", "CallbackList", "set_params", join),
        ]

    def call_in(self, trace: Trace, namespace: Mapping[str, Any]) -> Call | None:
        return call_in_traceback(trace, namespace)


def _is_outermost(frame: FrameType) -> bool:
    return sum(run_kind(caller) is not None for caller in safe.frames(frame)) == 1


def _announce(runs: Runs, steps: Steps, model: Any, caller: FrameType) -> None:
    if runs.is_on and run_kind(caller) and _is_outermost(caller):
        call = call_on_stack(caller, runs.namespace)
        steps.begin(call, model)
        runs.announce(CallBegins(call, model))


def _join(runs: Runs, steps: Steps, callbacks: Any, caller: FrameType) -> None:
    """Add our callback to a list that a run is building for itself; a user's list is left alone."""
    kind = run_kind(caller.f_back) if caller.f_back and caller.f_code.co_name == "__init__" else None
    if kind and runs.is_on and _is_outermost(caller):
        callback_class = _callback_class(caller.f_globals["Callback"])
        callbacks.callbacks.append(callback_class(runs, steps, OpenRun(kind, run_kind, framework="keras")))


class _Callback:
    """Has no batch hooks: one would cost time at each step, and make JAX and torch wait for its results."""

    def __init__(self, runs: Runs, steps: Steps, run: OpenRun) -> None:
        super().__init__()
        self._runs, self._steps, self._run = runs, steps, run
        self._supports_tf_logs = True  # or tf_keras would turn each step's logs into numpy

    def set_model(self, model: Any) -> None:
        """Keep no model alive."""

    def on_train_begin(self, logs: Any = None) -> None:
        self._runs.faults.shield(self._runs.begin, self._run)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._runs.faults.shield(self._runs.begin_epoch, self._run, epoch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if epoch_record := self._runs.faults.shield(self._runs.end_epoch, self._run):
            self._runs.faults.shield(self._steps.end_epoch, self._run, epoch_record)

    def on_train_end(self, logs: Any = None) -> None:
        self._runs.faults.shield(self._runs.end, self._run)

    def on_test_begin(self, logs: Any = None) -> None:
        if self._run.kind == "evaluate":  # else it is the validation within an epoch of fit
            self.on_train_begin()

    def on_test_end(self, logs: Any = None) -> None:
        if self._run.kind == "evaluate":
            self.on_train_end()

    on_predict_begin = on_train_begin
    on_predict_end = on_train_end


@functools.cache
def _callback_class(base: type) -> Any:
    # tf_keras times the batch hooks, and may warn, once it meets a class name that is not its own.
    return type("Callback", (_Callback, base), {"__module__": __name__})
