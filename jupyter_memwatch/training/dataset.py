"""The one module that imports Keras. Only a call of batches() loads it."""

from __future__ import annotations

from typing import Any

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

    def __len__(self) -> int:
        return self._rows.batch_count

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return self._rows.batch(index)

    def on_epoch_end(self) -> None:
        self._rows.reshuffle()
