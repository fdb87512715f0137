"""A call of a model, described without a reference to the model or its data."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from jupyter_memwatch.model import Command, Gpu, Parts, Remedy, RunKind
from jupyter_memwatch.text import format_size, listing

IMPORT_BATCHES = "from jupyter_memwatch import batches"
_HALVE_BATCH = "Halve the batch size, which halves the activations."
FREE_FAILED_STEP = Command("free").remedy(
    "The traceback keeps the failed step's tensors on the GPU. Once you are done with %debug:"
)

_MAX_ARRAYS = 256


@dataclass(frozen=True)
class Array:
    """An array or a data frame that was passed in."""

    name: str | None  # the notebook's name for it
    dtype: str
    rows: int
    bytes: int
    fed_bytes: int  # its size as the model gets it, with floats cast to the model's float type
    cast: bool  # it holds floats of another type than the model's


@dataclass(frozen=True, kw_only=True)
class Call:
    """A framework's subclass knows what the call copies, and how to write it better."""

    kind: RunKind
    arrays: tuple[Array, ...] = ()  # empty for a dataset or a generator
    validation: tuple[Array, ...] = ()
    batch_size: int | None = None  # None where the dataset decides it
    model: str | None = None  # the notebook's name for it

    @property
    def inputs(self) -> tuple[Array, ...]:
        return *self.arrays, *self.validation

    @property
    def copy_bytes(self) -> int:
        """Estimate the extra RAM that copying the inputs takes at its peak."""
        return 0

    def feed_remedy(self) -> Remedy:
        """Say how to feed the inputs a batch at a time."""
        return Remedy("Feed it a batch at a time, which copies nothing else.")

    def lighter_steps(self, parts: Parts) -> list[Remedy]:
        """Advise on a step that ran, and whose activations are not known apart."""
        return []

    def step_remedies(
        self, shortage: Any, free: int | None, gpus: Sequence[Gpu], full: Gpu | None
    ) -> list[Remedy]:
        """Advise on a step that doesn't fit, though its input did. `full` is the GPU that ran out."""
        return [Remedy(_HALVE_BATCH)]


def names_of(arrays: tuple[Array, ...]) -> tuple[str, ...]:
    """Return the names of the arrays that are large enough to mention, largest first."""
    ranked = sorted(arrays, key=lambda array: -array.bytes)
    return tuple(dict.fromkeys(a.name for a in ranked if a.name and a.bytes * 10 >= ranked[0].bytes))


def describe_arrays(arrays: tuple[Array, ...]) -> str:
    names = names_of(arrays)
    # Count each named array once, and no others, so that the size agrees with other findings.
    shown = list({array.name: array for array in arrays if array.name in names}.values()) or arrays
    size, largest = sum(array.bytes for array in shown), max(shown, key=lambda array: array.bytes)
    return f"{listing(names or ['its input'])} ({format_size(size)} of {largest.dtype})"


def arrays_in(data: Any, namespace: Mapping[str, Any], floatx: str = "float32") -> tuple[Array, ...]:
    found = (_array(leaf, floatx, namespace) for leaf in islice(_leaves(data), _MAX_ARRAYS))
    return tuple(filter(None, found))


def name_of(value: Any, namespace: Mapping[str, Any]) -> str | None:
    return next((name for name, held in list(namespace.items()) if held is value and name[:1] != "_"), None)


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
        name=name_of(value, namespace),
        dtype=max(blocks, key=lambda block: block.nbytes).dtype.name,
        rows=blocks[0].shape[row_axis],
        bytes=size,
        fed_bytes=sum(block.size for block in blocks) * numpy.dtype(floatx).itemsize if cast else size,
        cast=cast,
    )
