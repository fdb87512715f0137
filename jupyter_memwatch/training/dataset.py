"""The one module that imports Keras. Only a call of batches() loads it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from jupyter_memwatch.training.rows import Rows

try:
    from keras.utils import PyDataset
except ImportError as error:
    raise ImportError(
        f"batches() needs Keras 3 and one of its backends ({error}). "
        "Install them with: pip install keras tensorflow"
    ) from error


class Batches(PyDataset):  # type: ignore[misc]
    """What batches() returns."""

    def __init__(self, rows: Rows) -> None:
        super().__init__()
        self._rows = rows
        self._orders = _orders_of_fit(rows.count, rows.batch_size) if rows.follows_keras else None
        if self._orders:
            self.on_epoch_end()

    def __len__(self) -> int:
        return self._rows.batch_count

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return self._rows.batch(index)

    def on_epoch_end(self) -> None:
        if self._orders:
            self._rows.order = next(self._orders)
        else:
            self._rows.reshuffle()


def _orders_of_fit(count: int, batch_size: int) -> Iterator[Any]:
    """Yield each epoch's order of rows. It differs by backend and release, so let Keras draw it."""
    import keras
    from keras.src.trainers.data_adapters import get_data_adapter

    adapter = get_data_adapter(np.arange(count), batch_size=batch_size, shuffle=True)
    dataset = adapter.get_tf_dataset() if keras.backend.backend() == "tensorflow" else None
    while True:
        yield np.concatenate(list(adapter.get_numpy_iterator() if dataset is None else dataset))
        adapter.on_epoch_end()
