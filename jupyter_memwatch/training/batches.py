"""Feed Keras one batch at a time, so that it never copies the whole data set."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal


def batches(
    x: Any,
    y: Any = None,
    *,
    batch_size: int = 32,
    shuffle: bool | Literal["keras"] = False,
    seed: int | None = None,
    dtype: Any = "float32",
    load: Callable[[Any], Any] | None = None,
) -> Any:
    """A `keras.utils.PyDataset` over `x` and `y`, for fit, evaluate and predict on any backend.

    Args:
        x: An array, memory map, list, data frame or series with one sample a row; or a tuple or
            dict of them, for a model with several inputs. Nothing is copied until a batch is read.
        y: The targets, in any of the same forms.
        batch_size: Rows in a batch. The last batch holds what is left.
        shuffle: Draw the rows in a new order each epoch. With "keras", and `shuffle=False` in fit, they
            come in the order that fit would draw from the arrays on TensorFlow or JAX.
        seed: Fixes those orders. Without it they follow `keras.utils.set_random_seed`.
        dtype: What floats are cast to, a batch at a time; None leaves them. Other types are kept.
        load: Reads one sample from one path. With it, `x` holds file paths.

    Raises:
        TypeError, ValueError: An argument is unusable, or the lengths differ.
        OSError: A file is missing or, once its batch is read, unreadable.
    """
    # Checked first, so that a mistake is reported without the wait for Keras to load.
    from jupyter_memwatch.training.rows import Rows

    rows = Rows(x, y, batch_size=batch_size, shuffle=shuffle, seed=seed, dtype=dtype, load=load)

    from jupyter_memwatch.training.dataset import Batches

    return Batches(rows)
