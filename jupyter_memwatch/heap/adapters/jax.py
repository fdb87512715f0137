"""JAX arrays."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from jupyter_memwatch.heap.adapters.base import Adapter
from jupyter_memwatch.heap.nodes import Buffer


def _on_host(array: Any) -> bool:
    return all(device.platform == "cpu" for device in array.sharding.device_set)


def _is_readable(array: Any) -> bool:
    """Asking for the values or the address of any other array would wait, or copy."""
    return (
        not array.is_deleted()
        and _on_host(array)
        and len(array.sharding.device_set) == 1
        and array.is_ready()
    )


class Array(Adapter):
    kind = "jax"
    is_array = True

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

    def describe(self, obj: Any) -> str:
        return f"{obj.dtype} {obj.shape}"


ADAPTERS: dict[str, Adapter] = {"jaxlib.ArrayImpl": Array()}
