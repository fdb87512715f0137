"""xarray. A variable reads its dtype and shape from the array in it, so a fix may replace that array."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import ASTYPE, RECORD, Adapter, Form, Role
from jupyter_memwatch.libraries.base import Library

_KNOWN = ("numpy", "xarray", "dask")  # anyone may write a duck array


class Labelled(Adapter):
    role = Role.RECORD
    is_whole = True
    copy_template = "{0} = {0}.copy(deep=True)"


class DataArray(Labelled):
    float32_template = ASTYPE

    def form(self, obj: Any) -> Form | None:
        variable = _slot(obj, "DataArray", "_variable")
        return Form(dtype, variable._data.shape) if (dtype := _dtype(variable)) else None


class Dataset(Labelled):
    def describe(self, obj: Any) -> str:
        sizes = _slot(obj, "Dataset", "_dims")
        return ", ".join(f"{name}: {size}" for name, size in sizes.items() if type(name) is str)

    def float32_code(self, obj: Any, name: str, kept: Sequence[str] = ()) -> str | None:
        """Only where one variable is float64. Of several, the fix may have had to leave some."""
        variables, coordinates = _slot(obj, "Dataset", "_variables"), _slot(obj, "Dataset", "_coord_names")
        data = (key for key in variables if type(key) is str and key not in coordinates)
        wide = [key for key in data if _dtype(variables[key]) == "float64"]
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
