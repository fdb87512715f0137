"""What a thread's stack says about the code that it is running."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from types import FrameType

from jupyter_memwatch.model import RunKind

_KINDS: dict[str, RunKind] = {"fit": "fit", "evaluate": "evaluate", "predict": "predict"}
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def frames(frame: FrameType | None) -> Iterator[FrameType]:
    """`frame` and its callers, innermost first."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    name = frame.f_globals.get("__name__")
    return name if type(name) is str else ""


def in_keras(frame: FrameType) -> bool:
    return module_of(frame).startswith(("keras.", "tf_keras."))


def run_kind(frame: FrameType) -> RunKind | None:
    """Which of Keras's own fit, evaluate and predict this frame is, if any."""
    kind = _KINDS.get(frame.f_code.co_name)
    if kind and in_keras(frame) and module_of(frame).endswith((".trainer", ".training")):
        return kind
    return None


def runs_in(frame: FrameType | None) -> int:
    """How many Keras runs this frame is inside."""
    return sum(run_kind(caller) is not None for caller in frames(frame))


def stack_of(thread: int) -> list[FrameType] | None:
    """Innermost first, or None if it was cut short.

    The thread runs on while we look, and a generator forgets its caller when it yields.
    """
    stack = list(frames(sys._current_frames().get(thread)))
    return None if stack and stack[-1].f_code.co_flags & _RESUMABLE else stack


def may_be_in_a_run(thread: int) -> bool:
    stack = stack_of(thread)
    return stack is None or any(map(run_kind, stack))
