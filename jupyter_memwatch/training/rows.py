"""Checks what batches() was given, and cuts it into batches. It needs numpy, but no Keras."""

from __future__ import annotations

import errno
import numbers
import operator
import os
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_FORMS = "an array, list or data frame with one sample a row, or a tuple or dict of them"
_FIRST = np.arange(1)
_NESTED = (list, tuple, np.ndarray)


class Rows:
    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        batch_size: int,
        shuffle: bool | str,
        seed: int | None,
        dtype: Any,
        load: Callable[[Any], Any] | None,
    ) -> None:
        self.batch_size = _whole_number("batch_size", batch_size, least=1)
        self._dtype = _float_type(dtype)
        if seed is not None:
            seed = _whole_number("seed", seed, least=0)
        self.follows_keras = isinstance(shuffle, str) and shuffle == "keras"
        if not isinstance(shuffle, bool | np.bool_) and not self.follows_keras:
            raise TypeError(f"shuffle must be True or False, or 'keras', not {shuffle!r}.")
        if load is not None and not callable(load):
            raise TypeError(f"load must be a function that reads one path, not {type(load).__name__}.")
        self._load = load
        self._x, self._y = _map("x", x, _by_rows), _map("y", y, _by_rows)
        inputs, targets = _columns("x", self._x), [] if y is None else _columns("y", self._y)
        self.count = _common_length(inputs + targets)
        for name, paths in inputs if load else []:
            _check_first_path(name, _take(paths, _FIRST)[0])
        # Keras takes each input's type from the first batches, and would cut later floats to integers.
        columns = targets if load else inputs + targets
        self._floats = {name for name, data in columns if _has_floats(name, data)}
        self.batch_count = -(-self.count // self.batch_size)
        self._random = None
        if shuffle and not self.follows_keras:
            # keras.utils.set_random_seed seeds the random module.
            self._random = np.random.default_rng(random.getrandbits(64) if seed is None else seed)
        self.order: Any = None
        self.reshuffle()

    def reshuffle(self) -> None:
        if self._random is not None:
            self.order = self._random.permutation(self.count)

    def batch(self, index: int) -> tuple[Any, ...]:
        if not -self.batch_count <= operator.index(index) < self.batch_count:
            raise IndexError(f"There is no batch {index}: there are {self.batch_count}.")
        start = index % self.batch_count * self.batch_size
        stop = min(start + self.batch_size, self.count)
        rows = np.arange(start, stop) if self.order is None else self.order[start:stop]
        if not self.follows_keras:  # files and memory maps read fastest front to back
            rows = np.sort(rows)
        x = _map("x", self._x, lambda name, data: self._read(name, data, rows, self._load))
        if self._y is None:
            return (x,)
        return x, _map("y", self._y, lambda name, data: self._read(name, data, rows, None))

    def _read(self, name: str, data: Any, rows: Any, load: Callable[[Any], Any] | None) -> Any:
        taken = _numbers(name, data, rows, load)
        if name in self._floats and taken.dtype.kind in "biu":
            taken = taken.astype("float64")
        if taken.dtype.kind == "f" and self._dtype is not None:
            return taken.astype(self._dtype, copy=False)
        return taken


def _whole_number(name: str, value: Any, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)


def _float_type(dtype: Any) -> Any:
    if dtype is None:
        return None
    problem = f"dtype must be a float type such as 'float32', or None, not {dtype!r}."
    try:
        parsed = np.dtype(dtype)
    except TypeError:
        raise TypeError(problem) from None
    if parsed.kind != "f" and parsed.name != "bfloat16":
        raise ValueError(problem)
    return parsed


def _map(name: str, data: Any, function: Callable[[str, Any], Any]) -> Any:
    """Applies `function` to each input in a tuple or dict of them, or to `data` if it is a single input."""
    if isinstance(data, tuple):
        return tuple(_map(f"{name}[{at}]", part, function) for at, part in enumerate(data))
    if isinstance(data, Mapping):
        return {key: _map(f"{name}[{key!r}]", part, function) for key, part in data.items()}
    return function(name, data)


def _columns(name: str, data: Any) -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []
    _map(name, data, lambda label, column: found.append((label, column)))
    if not found:
        raise ValueError(f"{name} is empty. Pass {_FORMS}.")
    return found


def _by_rows(_name: str, data: Any) -> Any:
    """Makes a sparse matrix CSR, the only form that gives its rows without being converted each time."""
    return data.tocsr() if hasattr(data, "tocsr") else data


def _length(name: str, data: Any) -> int:
    if not isinstance(data, str | bytes) and hasattr(data, "__getitem__"):
        shape = getattr(data, "shape", None)
        if shape is None and hasattr(data, "__len__"):
            return len(data)
        if shape is not None and len(shape) > 0:
            return int(shape[0])
    hint = " A tuple is read as several inputs: pass samples as a list." if name.endswith("[0]") else ""
    raise TypeError(f"{name} must be {_FORMS}; it is a single {type(data).__name__}.{hint}")


def _common_length(columns: list[tuple[str, Any]]) -> int:
    lengths = {name: _length(name, data) for name, data in columns}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        hint = ""
        if any(isinstance(data, list) and data and hasattr(data[0], "shape") for _, data in columns):
            hint = " A list is a list of samples: pass several inputs as a tuple or dict."
        raise ValueError(f"Every input needs the same number of rows, but {listed}.{hint}")
    name, count = next(iter(lengths.items()))
    if count == 0:
        raise ValueError(f"{name} has no rows.")
    return count


def _take(data: Any, rows: Any) -> Any:
    """Those rows, as a new array or as a list of samples."""
    if hasattr(data, "iloc"):  # pandas, where [] would go by label
        return data.iloc[rows].to_numpy()
    if hasattr(data, "tocsr"):
        return data[rows].toarray()
    if not hasattr(data, "shape"):
        return [data[row] for row in rows.tolist()]
    if type(data).__module__.startswith("tensorflow"):  # its tensors take no array as an index
        return np.stack([data[row] for row in rows.tolist()])
    return np.asarray(data[rows])


def _numbers(name: str, data: Any, rows: Any, load: Callable[[Any], Any] | None = None) -> Any:
    taken = _take(data, rows)
    if load is not None:
        taken = _stack([_load(load, path) for path in taken], lambda at: repr(str(taken[at])))
    elif isinstance(taken, list):
        taken = _stack(taken, lambda at: f"{name}[{rows[at]}]")
    return _from_objects(name, taken) if taken.dtype.kind in "OSUTMm" else taken


def _has_floats(name: str, data: Any) -> bool:
    """Whether any row holds a float. In a list or a column of objects, the first row doesn't tell."""
    kind = _numbers(name, data, _FIRST).dtype.kind
    if kind not in "biu":
        return bool(kind == "f")
    if hasattr(data, "iloc"):
        columns = [data] if data.ndim == 1 else [column for _, column in data.items()]
        return any(_any_float(one.tolist()) if one.dtype == object else one.hasnans for one in columns)
    return isinstance(data, list) and _any_float(data)


def _any_float(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return bool(values.dtype.kind == "f")
    kinds = set(map(type, values))
    if any(issubclass(kind, _NESTED) for kind in kinds):
        return any(_any_float(value) for value in values if isinstance(value, _NESTED))
    return any(issubclass(kind, float | np.floating) for kind in kinds)


def _stack(samples: list[Any], label: Callable[[int], str]) -> Any:
    arrays = []
    for at, sample in enumerate(samples):
        if sample is None:
            raise ValueError(f"{label(at)} gave None, not a sample.")
        try:
            arrays.append(np.asarray(sample))
        except ValueError as error:
            raise ValueError(f"{label(at)} is not a rectangular array: {error}") from None
        if arrays[at].shape != arrays[0].shape:
            raise ValueError(
                f"{label(at)} has shape {arrays[at].shape}, but {label(0)} has {arrays[0].shape}. "
                "Pad or resize the samples to one shape."
            )
    return np.stack(arrays)


def _from_objects(name: str, taken: Any) -> Any:
    """Frames that mix column types, and columns of arrays, arrive as objects."""
    try:
        converted = np.array(taken.tolist()) if taken.dtype == object else taken
    except ValueError:
        raise ValueError(f"The samples of {name} differ in shape. Pad or resize them to one.") from None
    if converted.dtype.kind not in "biufc":
        odd = next((value for value in taken.flat if not isinstance(value, numbers.Number | np.bool_)), None)
        odd = str(odd) if isinstance(odd, np.generic) else odd
        hint = " If these are file paths, pass load too." if isinstance(odd, str | os.PathLike) else ""
        remedy = f"Encode, fill or drop that column.{hint}"
        raise TypeError(f"{name} holds {odd!r:.60}, which is no number. {remedy}")
    return converted


def _check_first_path(name: str, path: Any) -> None:
    """Catch a wrong folder now. A name that may be a URL or a key is left to `load`."""
    if isinstance(path, os.PathLike) and not os.path.exists(path):  # noqa: PTH110
        raise FileNotFoundError(errno.ENOENT, f"The first file of {name} does not exist", os.fspath(path))


def _load(load: Callable[[Any], Any], path: Any) -> Any:
    path = path.item() if isinstance(path, np.generic) else path
    try:
        return load(path)
    except MemoryError:
        raise
    except Exception as error:
        kind = type(error) if type(error) in (FileNotFoundError, PermissionError) else OSError
        raise kind(f"Could not load {str(path)!r}: {type(error).__name__}: {error}") from error
