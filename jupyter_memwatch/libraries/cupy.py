"""CuPy's arrays and memory pool, and the errors of CuPy and of RMM, which allocates for cuDF and cuML."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from jupyter_memwatch.heap.adapter import COPY, Adapter, Buffer, Form, Role
from jupyter_memwatch.libraries.base import Library
from jupyter_memwatch.libraries.errors import ASKED, ErrorForm
from jupyter_memwatch.probes import cuda


class CuPyArray(Adapter):
    role = Role.ARRAY
    copy_template = COPY

    def references(self, obj: Any) -> list[Any]:
        base = _field(obj, "base")
        return [] if base is None else [base]

    def buffers(self, obj: Any) -> Iterable[Buffer]:
        memory = _field(obj, "data").mem
        yield Buffer(memory.size, key=("cupy", memory.ptr), on_gpu=True)

    def is_view_of(self, obj: Any, held: Any) -> bool:
        return _field(obj, "base") is held

    def visible_bytes(self, obj: Any) -> int:
        return int(_field(obj, "nbytes"))

    def dtype(self, obj: Any) -> str:
        return str(_field(obj, "dtype"))

    def form(self, obj: Any) -> Form:
        return Form(self.dtype(obj), _field(obj, "shape"))


def _field(array: Any, name: str) -> Any:
    """Read CuPy's own attribute, past any subclass."""
    return getattr(sys.modules["cupy"].ndarray, name).__get__(array)


class CuPy(Library):
    name = "cupy"
    adapters = {"cupy.ndarray": CuPyArray()}
    error_forms = (
        ErrorForm(
            rf"[Oo]ut of memory (?:to allocate|allocating) {ASKED} \((?:total|allocated so far)", "vram"
        ),
        ErrorForm(rf"std::bad_alloc: out_of_memory: .{{0,300}}?failed to allocate {ASKED}", "vram"),
        ErrorForm(r"cudaErrorMemoryAllocation|std::bad_alloc: (?:out_of_memory: )?RMM failure", "vram"),
    )

    def release_caches(self) -> int:
        # Its pool would start the driver, which fixes the visible devices and breaks CUDA in later forks.
        if (cupy := sys.modules.get("cupy")) is None or not cuda.is_started():
            return 0
        pool = cupy.get_default_memory_pool()
        before = pool.total_bytes()
        pool.free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()
        return int(before - pool.total_bytes())
