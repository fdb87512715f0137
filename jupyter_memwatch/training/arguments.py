"""Describes a Keras call from its frame, without running the user's code or keeping their data."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from types import FrameType
from typing import Any

from jupyter_memwatch.advice.calls import Array, Call
from jupyter_memwatch.model import RunKind
from jupyter_memwatch.training.stack import frames, in_keras, module_of, run_kind

_MAX_ARRAYS = 256


def from_stack(run: FrameType, namespace: Mapping[str, Any]) -> tuple[Call, Any]:
    """The call that the frame `run` is serving, and its model."""
    caller = next(frame for frame in frames(run) if not in_keras(frame))
    arguments = run.f_locals
    call = _describe(run_kind(run) or "fit", arguments, run, (caller, caller.f_lineno), namespace)
    return call, arguments["self"]


def from_traceback(
    trace: Sequence[tuple[FrameType, int]], namespace: Mapping[str, Any]
) -> tuple[Call, Any] | None:
    """The outermost call that an error passed through, and its model."""
    caller = None
    for frame, line in trace:
        if not in_keras(frame):
            caller = (frame, line)
        elif caller and (kind := run_kind(frame)):
            return _describe(kind, frame.f_locals, frame, caller, namespace), frame.f_locals["self"]
        elif caller and frame.f_code.co_name == "error_handler":
            # Keras filters its frames out of a traceback, all but that of the filter.
            values = frame.f_locals
            code = getattr(values.get("fn"), "__code__", None)
            if code and code.co_name in ("fit", "evaluate", "predict"):
                arguments = dict(zip(code.co_varnames, values["args"], strict=False)) | values["kwargs"]
                return _describe(code.co_name, arguments, frame, caller, namespace), arguments["self"]
    return None


def arrays_in(data: Any, namespace: Mapping[str, Any], floatx: str = "float32") -> tuple[Array, ...]:
    found = (_array(leaf, floatx, namespace) for leaf in islice(_leaves(data), _MAX_ARRAYS))
    return tuple(filter(None, found))


def _name_of(value: Any, namespace: Mapping[str, Any]) -> str | None:
    return next((name for name, held in list(namespace.items()) if held is value and name[:1] != "_"), None)


def _describe(
    kind: RunKind,
    arguments: Mapping[str, Any],
    keras_frame: FrameType,
    caller: tuple[FrameType, int],
    namespace: Mapping[str, Any],
) -> Call:
    legacy = module_of(keras_frame).startswith("tf_keras")
    config = sys.modules["tf_keras.src.backend_config" if legacy else "keras.src.backend.config"]
    x, y, held_out = arguments.get("x"), arguments.get("y"), arguments.get("validation_data")
    inputs, size = arrays_in((x, y), namespace, config.floatx()), arguments.get("batch_size")
    return Call(
        kind=kind,
        backend="tensorflow" if legacy else config.backend(),
        arrays=inputs,
        validation=arrays_in(held_out, namespace, config.floatx()),
        batch_size=size if type(size) is int else 32 if inputs and size is None else None,
        model=_name_of(arguments["self"], namespace),
        listed=tuple(name for name, part in (("x", x), ("y", y)) if type(part) is list),
        weighted=arguments.get("sample_weight") is not None
        or (type(held_out) in (tuple, list) and len(held_out or ()) > 2),
        legacy=legacy,
        source="".join(linecache.getlines(caller[0].f_code.co_filename)),
        line=caller[1],
    )


def _leaves(value: Any, depth: int = 4) -> Iterator[Any]:
    if type(value) in (tuple, list, dict) and depth:
        for part in value.values() if type(value) is dict else value:
            yield from _leaves(part, depth - 1)
    else:
        yield value


def _array(value: Any, floatx: str, namespace: Mapping[str, Any]) -> Array | None:
    numpy, pandas = sys.modules["numpy"], sys.modules.get("pandas")
    if issubclass(type(value), numpy.ndarray):
        blocks, row_axis = [value], 0
    elif pandas and issubclass(type(value), pandas.DataFrame | pandas.Series):
        blocks, row_axis = [block.values for block in vars(value)["_mgr"].blocks], -1
    else:
        return None
    # A plain view, so that no property of a subclass runs.
    blocks = [numpy.asarray(block) for block in blocks if issubclass(type(block), numpy.ndarray)]
    if not blocks or not blocks[0].ndim:
        return None
    cast = any(block.dtype.kind == "f" and block.dtype.name != floatx for block in blocks)
    size = sum(block.nbytes for block in blocks)
    return Array(
        name=_name_of(value, namespace),
        dtype=max(blocks, key=lambda block: block.nbytes).dtype.name,
        rows=blocks[0].shape[row_axis],
        bytes=size,
        fed_bytes=sum(block.size for block in blocks) * numpy.dtype(floatx).itemsize if cast else size,
        cast=cast,
    )
