"""scipy's sparse matrices, which only hold numpy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Adapter, Form, Role
from jupyter_memwatch.libraries.base import Library


class Sparse(Adapter):
    role = Role.RECORD
    is_whole = True

    def form(self, obj: Any) -> Form | None:
        shape = safe.attribute(obj, "_shape")
        is_plain = type(shape) is tuple and all(type(length) is int for length in shape)
        return Form("", shape) if is_plain else None

    def float32_code(self, obj: Any, name: str, kept: Sequence[str] = ()) -> str:
        return f'{name} = {name}.astype("float32")'


class Scipy(Library):
    name = "scipy"
    adapters = dict.fromkeys(("scipy._spbase", "scipy.spmatrix"), Sparse())
