"""scipy's sparse matrices, which only hold numpy arrays."""

from __future__ import annotations

from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import ASTYPE, Adapter, Form, Role
from jupyter_memwatch.libraries.base import Library


class Sparse(Adapter):
    role = Role.RECORD
    is_whole = True
    float32_template = ASTYPE

    def form(self, obj: Any) -> Form | None:
        shape = safe.attribute(obj, "_shape")
        is_plain = type(shape) is tuple and all(type(length) is int for length in shape)
        return Form("", shape) if is_plain else None


class Scipy(Library):
    name = "scipy"
    adapters = dict.fromkeys(("scipy._spbase", "scipy.spmatrix"), Sparse())
