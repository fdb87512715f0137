"""xarray. A variable reads its dtype and shape from the array in it, so a fix may replace that array."""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import RECORD, Adapter, Form, Role
from jupyter_memwatch.libraries.base import Library
from jupyter_memwatch.libraries.sites import Diagnosis, Site, calls_in, keyword, receiver
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.text import format_size

_KNOWN = ("numpy", "xarray", "dask")  # anyone may write a duck array
_CHUNK_VALUES = 10**6


class Labelled(Adapter):
    role = Role.RECORD
    is_whole = True

    def copy_code(self, name: str) -> str:
        return f"{name} = {name}.copy(deep=True)"


class DataArray(Labelled):
    def form(self, obj: Any) -> Form | None:
        variable = _slot(obj, "DataArray", "_variable")
        return Form(dtype, variable._data.shape) if (dtype := _dtype(variable)) else None

    def float32_code(self, obj: Any, name: str, kept: Sequence[str] = ()) -> str:
        return f'{name} = {name}.astype("float32")'


class Dataset(Labelled):
    def describe(self, obj: Any) -> str:
        sizes = _slot(obj, "Dataset", "_dims")
        return ", ".join(f"{name}: {size}" for name, size in sizes.items() if type(name) is str)

    def float32_code(self, obj: Any, name: str, kept: Sequence[str] = ()) -> str | None:
        """Only where one variable is float64. Of several, the fix may have had to leave some."""
        coordinates = _slot(obj, "Dataset", "_coord_names")
        wide = [
            key
            for key, variable in _slot(obj, "Dataset", "_variables").items()
            if type(key) is str and key not in coordinates and _dtype(variable) == "float64"
        ]
        return f'{name}[{wide[0]!r}] = {name}[{wide[0]!r}].astype("float32")' if len(wide) == 1 else None


def _dtype(variable: Any) -> str:
    return str(variable._data.dtype) if safe.package_of(type(variable._data)) in _KNOWN else ""


def _slot(obj: Any, cls: str, name: str) -> Any:
    """xarray's own field, whatever a subclass has put in its place."""
    return vars(getattr(sys.modules["xarray"], cls))[name].__get__(obj)


class Xarray(Library):
    name = "xarray"
    adapters = {
        "xarray.DataArray": DataArray(),
        "xarray.Dataset": Dataset(),
        "xarray.Variable": RECORD,
        "xarray.NumpyIndexingAdapter": RECORD,  # holds what was read from a file without `load()`
    }

    def diagnose(self, site: Site) -> Diagnosis | None:
        if not (site.peak.call or "").startswith("xarray."):
            return None
        opened = calls_in(site.tree, "open_dataset", "open_dataarray", "load_dataset")
        opening = next(
            (call for call in opened if call.lineno <= site.peak.line and not keyword(call, "chunks")), None
        )
        is_reading = any(
            name.startswith("xarray.backends.") or "scale_offset" in name for name in site.peak.library_calls
        )
        if opening is None and not is_reading:
            return None
        text = "Open it with chunks, which needs dask, so that it is read a piece at a time"
        cause = (
            f"With no chunks, xarray reads and decodes the whole variable at once: {format_size(site.size)}."
        )
        remedy = Remedy(f"{text}:", _chunked(site, opening)) if opening else Remedy(f'{text}: chunks="auto".')
        return Diagnosis(cause=cause, remedies=[remedy], names=_opened_as(site, opening))


def _opened_as(site: Site, opening: ast.AST | None) -> tuple[str, ...]:
    assignments = (
        node
        for node in ast.walk(site.tree)
        if isinstance(node, ast.Assign) and opening and opening in ast.walk(node)
    )
    return tuple(site.code(node.targets[0]) for node in assignments)


def _chunked(site: Site, opening: ast.Call) -> str:
    chunks = '"auto"'
    for name in _opened_as(site, opening):
        data: Any = site.namespace.get(name)
        if safe.package_of(type(data)) == "xarray" and data.sizes:
            largest = (
                max(data.variables.values(), key=lambda one: one.size) if hasattr(data, "variables") else data
            )
            chunks = repr({largest.dims[0]: max(1, largest.shape[0] * _CHUNK_VALUES // largest.size)})
    lazy = site.with_keywords(opening, chunks=chunks).replace("load_dataset", "open_dataset")
    load = next((call for call in calls_in(site.tree, "load") if receiver(call) is opening), opening)
    changes: dict[ast.AST, str] = {load: lazy}
    if isinstance(site.statement, ast.Assign) and opening not in ast.walk(site.statement):
        value = site.statement.value
        is_labelled = isinstance(value, ast.Call) and receiver(value) is not None
        changes[value] = f"{site.code(value)}.compute()" if is_labelled else site.code(value)
    return site.edited(changes)
