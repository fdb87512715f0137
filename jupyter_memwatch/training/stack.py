"""What a thread's stack says about the code that it is running."""

from __future__ import annotations

from collections.abc import Iterator
from types import FrameType

from jupyter_memwatch.model import RunKind

_KINDS: dict[str, RunKind] = {"fit": "fit", "evaluate": "evaluate", "predict": "predict"}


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
