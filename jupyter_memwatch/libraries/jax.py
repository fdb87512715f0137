"""JAX's arrays, errors and share of the GPU."""

from __future__ import annotations

import importlib.util
import math
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from jupyter_memwatch.heap.adapter import ASTYPE, Adapter, Buffer, Form, Role
from jupyter_memwatch.libraries.base import GpuUse, Library, is_backend
from jupyter_memwatch.libraries.errors import ASKED, SIZE, ErrorForm
from jupyter_memwatch.probes import allocators


def _on_host(array: Any) -> bool:
    return all(device.platform == "cpu" for device in array.sharding.device_set)


def _is_readable(array: Any) -> bool:
    """Asking for the values or the address of any other array would wait, or copy."""
    is_in_one_piece = not array.is_deleted() and _on_host(array) and len(array.sharding.device_set) == 1
    return is_in_one_piece and array.is_ready()


class JaxArray(Adapter):
    role = Role.ARRAY
    float32_template = ASTYPE

    def buffers(self, obj: Any) -> Iterable[Buffer]:
        if not obj.is_deleted():
            address = obj.unsafe_buffer_pointer() if _is_readable(obj) else None
            yield Buffer(obj.nbytes, address, on_gpu=not _on_host(obj))

    def visible_bytes(self, obj: Any) -> int:
        return obj.nbytes  # type: ignore[no-any-return]

    def dtype(self, obj: Any) -> str:
        return str(obj.dtype)

    def values(self, obj: Any) -> Any:
        return sys.modules["numpy"].asarray(memoryview(obj)) if _is_readable(obj) else None

    def form(self, obj: Any) -> Form:
        return Form(str(obj.dtype), obj.shape)

    def to_float32(self, arrays: list[Any], buffer_size: float) -> Callable[[Any], Any]:
        return lambda array: array.astype("float32").block_until_ready()


class Jax(Library):
    name = "xla"
    adapters = {"jaxlib.ArrayImpl": JaxArray()}
    error_forms = (
        ErrorForm(rf"Out of memory (?:while trying to allocate|allocating) {ASKED}", "either"),
        ErrorForm(rf"Failed to allocate request for {SIZE} \({ASKED}\) on device", "vram"),
    )

    def gpu_use(self) -> GpuUse | None:
        started = allocators.jax_started()
        is_meant = "jax" in sys.modules and is_backend("jax")
        if not started and not (is_meant and importlib.util.find_spec("jax_plugins")):
            return None
        return GpuUse(
            name="jax",
            title="JAX",
            started=started,
            restrained=_is_restrained(),
            share_at_start="three quarters",
            grow_code='import os\n\nos.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"',
            cap_code=_cap_code,
        )


def _cap_code(cap: int, total: int) -> str:
    share = math.ceil(100 * cap / total) / 100
    return f'import os\n\nos.environ["XLA_CLIENT_MEM_FRACTION"] = "{share}"'


def _is_restrained() -> bool:
    if os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "").lower() in ("false", "0"):
        return True
    if os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR", "default").lower() not in ("default", "bfc"):
        return True
    return "XLA_CLIENT_MEM_FRACTION" in os.environ or "XLA_PYTHON_CLIENT_MEM_FRACTION" in os.environ
