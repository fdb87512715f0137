"""What the running code's variables say of a training step: its models, its batch and its padding."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from types import FrameType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.frame_locals import read_locals
from jupyter_memwatch.libraries.torch.models import is_module, is_tensor
from jupyter_memwatch.libraries.torch.tensors import field_of
from jupyter_memwatch.training.log import Trace
from jupyter_memwatch.training.steps import Padding

_MAX_FRAMES, _MAX_ITEMS, _DEPTH = 40, 64, 5
_HOLDERS = (
    "transformers.cache_utils",
    "transformers.tokenization_utils_base",
    "transformers.feature_extraction",
)
_MAX_MASK = 2**22  # values


def trace_to(frame: FrameType, namespace: Mapping[str, Any]) -> list[tuple[FrameType, int]]:
    """Return the stack as a traceback would have it, from the notebook's statement on."""
    stack = list(islice(safe.frames(frame), _MAX_FRAMES))[::-1]
    first = next((at for at, one in enumerate(stack) if one.f_globals is namespace), 0)
    return [
        (one, one.f_lineno) for one in stack[first:] if not safe.frame_module(one).startswith("jupyter_memw")
    ]


def is_users(frame: FrameType) -> bool:
    return not safe.is_installed(frame.f_code.co_filename)


def variables_in(trace: Trace) -> list[tuple[str, Any]]:
    """List the locals, and the globals that the user's code names, innermost first."""
    found: list[tuple[str, Any]] = []
    for frame, _ in reversed(trace):
        found += read_locals(frame).items()
        named = frame.f_code.co_names if is_users(frame) else ()
        found += ((name, dict.get(frame.f_globals, name)) for name in named)
    return found


def tensors_in(name: str, value: Any, depth: int = _DEPTH) -> Iterator[tuple[str, Any]]:
    """Yield the tensors in a batch or an output, each with the last name on the way to it."""
    if is_tensor(value):
        yield name, value
    elif depth and not is_module(value):
        if safe.module_of(type(value)).startswith(_HOLDERS):
            value = safe.attributes(value)
        if safe.is_a(value, dict):
            for key, inside in islice(dict.items(value), _MAX_ITEMS):
                yield from tensors_in(key if type(key) is str else name, inside, depth - 1)
        elif safe.is_a(value, (list, tuple)):
            items = (list if safe.is_a(value, list) else tuple).__iter__(value)
            for inside in islice(items, _MAX_ITEMS):
                yield from tensors_in(name, inside, depth - 1)


def shape_of(tensor: Any) -> tuple[int, ...]:
    return () if field_of(tensor, "is_nested") else tuple(field_of(tensor, "shape"))


def batch_size(shape: tuple[int, ...], expected: Sequence[int], leading: set[int]) -> int | None:
    """Pick the batch's axis from an activation's shape.

    `expected` has the loader's usual size first, and `leading` the first axes of the inputs.
    """
    if found := next((size for size in expected if size in shape[:2]), None):
        return found
    if expected and min(shape[:2], default=math.inf) > expected[0]:  # the samples have been flattened
        return expected[0]
    fitting = [size for size in shape[:2] if size in leading and size <= max(expected, default=size)]
    return next(iter(fitting or shape), None)


def padding_in(tensors: list[tuple[str, Any]]) -> Padding | None:
    """Read the attention mask. On a GPU that takes a copy to the host, and no kernel."""
    torch = sys.modules["torch"]
    masks = (one for name, one in tensors if name == "attention_mask" and type(one) is torch.Tensor)
    mask = next((one for one in masks if len(shape_of(one)) == 2 and one.is_contiguous()), None)
    if mask is None or not 0 < mask.numel() <= _MAX_MASK:
        return None
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        lengths = (mask.detach().cpu() != 0).sum(1).tolist()
    return Padding(1 - sum(lengths) / mask.numel(), mask.shape[1], max(lengths)) if any(lengths) else None
