"""A call of fit, evaluate or predict, described without a reference to the model or its data."""

from __future__ import annotations

from dataclasses import dataclass

from jupyter_memwatch.model import RunKind

# How many times each backend holds the input at its worst: (every array, an array that it casts).
_COPIES = {"tensorflow": (2, 1), "jax": (0, 3), "torch": (0, 2)}


@dataclass(frozen=True)
class Array:
    """An array or a data frame that was passed in."""

    name: str | None  # the notebook's name for it
    dtype: str
    rows: int
    bytes: int
    fed_bytes: int  # its size as the model gets it, with floats cast to Keras's float type
    cast: bool


def names_of(arrays: tuple[Array, ...]) -> tuple[str, ...]:
    """Of those large enough to mention, largest first."""
    ranked = sorted(arrays, key=lambda array: -array.bytes)
    return tuple(dict.fromkeys(a.name for a in ranked if a.name and a.bytes * 10 >= ranked[0].bytes))


@dataclass(frozen=True)
class Weights:
    """What a model holds while it trains."""

    weights: int
    gradients: int
    optimizer: int


@dataclass(frozen=True)
class Call:
    kind: RunKind
    backend: str
    arrays: tuple[Array, ...] = ()  # empty for a dataset or a generator
    validation: tuple[Array, ...] = ()
    batch_size: int | None = None  # None where the dataset decides it
    model: str | None = None  # the notebook's name for it
    listed: tuple[str, ...] = ()  # which of x and y is a list of arrays
    weighted: bool = False  # has sample weights, which batches() does not carry
    legacy: bool = False  # tf_keras, which takes no PyDataset
    source: str = ""  # the cell or file that made the call
    line: int = 0

    @property
    def names(self) -> tuple[str, ...]:
        return names_of((*self.arrays, *self.validation))

    @property
    def copy_bytes(self) -> int:
        """An estimate of the extra RAM that copying the arrays takes at its peak."""
        every, cast = _COPIES.get(self.backend, (0, 1))

        def peak(arrays: tuple[Array, ...]) -> int:
            return sum(array.fed_bytes * (every + cast * array.cast) for array in arrays)

        # Validation data is copied later, when one copy of the training data is left.
        kept = sum(array.fed_bytes for array in self.arrays if every or array.cast)
        return max(peak(self.arrays), kept + peak(self.validation))
