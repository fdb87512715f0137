"""polars. It tells sizes, but for most columns not who shares them, so they are estimates."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Adapter, Buffer, Form, Pool, Role
from jupyter_memwatch.heap.names import label_code
from jupyter_memwatch.libraries.base import Library

_POOL = Pool("polars", "polars returns what it has freed by itself, within about ten seconds.")
_MAX_COLUMNS = 128
_SAMPLE_ROWS = 2**16


def _inner(obj: Any) -> Any:
    """The Rust object, whose methods a subclass can't replace."""
    frame = safe.attribute(obj, "_df")
    return safe.attribute(obj, "_s") if frame is None else frame


def _columns(obj: Any) -> list[Any]:
    inner = _inner(obj)
    return inner.get_columns() if hasattr(inner, "width") else [inner]


def _float64_columns(obj: Any) -> list[Any]:
    return [column for column in _columns(obj) if column.dtype() == sys.modules["polars"].Float64]


class PolarsData(Adapter):
    role = Role.ARRAY

    def references(self, obj: Any) -> list[Any]:
        return []

    def buffers(self, obj: Any) -> Iterable[Buffer]:
        inner = _inner(obj)
        if hasattr(inner, "width") and inner.width() > _MAX_COLUMNS:
            yield Buffer(inner.estimated_size(), pool=_POOL, estimated=True)
            return
        for column in _columns(obj):
            yield Buffer(column.estimated_size(), _address(column), pool=_POOL, estimated=True)

    def visible_bytes(self, obj: Any) -> int:
        return _inner(obj).estimated_size()  # type: ignore[no-any-return]

    def form(self, obj: Any) -> Form:
        inner = _inner(obj)
        return Form("", inner.shape() if hasattr(inner, "width") else (inner.len(),))

    def dtype(self, obj: Any) -> str:
        return "float64" if "numpy" in sys.modules and _float64_columns(obj) else ""

    def float32_obstacle(self, obj: Any) -> str:
        return "it may share its columns in ways that can't be seen"

    def float64_columns(self, obj: Any) -> dict[str, tuple[int, Any]]:
        columns = _float64_columns(obj)
        return {label_code(one.name()): (one.estimated_size(), _values(one)) for one in columns}

    def float32_code(self, obj: Any, name: str, kept: Sequence[str] = ()) -> str | None:
        if not _float64_columns(obj):
            return None
        if not hasattr(_inner(obj), "width"):
            return f"import polars as pl\n\n{name} = {name}.cast(pl.Float32)"
        columns = f"pl.col(pl.Float64).exclude({', '.join(kept)})" if kept else "pl.col(pl.Float64)"
        return f"import polars as pl\n\n{name} = {name}.with_columns({columns}.cast(pl.Float32))"


def _values(column: Any) -> Any:
    """A column in pieces or with nulls has no view, so its first rows are copied."""
    view = column.to_numpy_view()
    if view is None:
        return sys.modules["polars"].Series._from_pyseries(column).head(_SAMPLE_ROWS).to_numpy()
    return view


def _address(column: Any) -> int | None:
    """Known only for plain numbers in one piece."""
    if "numpy" not in sys.modules or column.n_chunks() != 1 or not column.dtype().is_numeric():
        return None
    view = column.to_numpy_view()
    return None if view is None else view.__array_interface__["data"][0]


class Polars(Library):
    name = "polars"
    adapters = dict.fromkeys(("polars.DataFrame", "polars.Series"), PolarsData())

    def idle_pool_note(self, min_bytes: int) -> str | None:
        return _POOL.note if "polars" in sys.modules else None
