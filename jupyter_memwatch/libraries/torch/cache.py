"""What torch's allocators keep: fragments on the GPU, and pinned blocks in RAM."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from jupyter_memwatch.libraries.torch.tensors import field_of, storages
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.probes import allocators


def defragment() -> Remedy:
    # torch's builds for Windows have no expandable segments.
    setting = "max_split_size_mb:128" if sys.platform == "win32" else "expandable_segments:True"
    text = (
        "So that torch leaves fewer fragments, restart the kernel and run this before anything uses the GPU:"
    )
    return Remedy(text, f'import os\n\nos.environ["PYTORCH_CUDA_ALLOC_CONF"] = "{setting}"')


def splitters(namespace: Mapping[str, Any], least: int) -> dict[str, int]:
    """Name the tensors, with their sizes, that sit in a segment of which at least `least` bytes are free."""
    torch = sys.modules["torch"]
    segments = torch.cuda.memory_snapshot() if allocators.torch_cuda_started() else ()
    split = [
        range(one["address"], one["address"] + one["total_size"])
        for one in segments
        if one["allocated_size"] and one["total_size"] - one["allocated_size"] >= least
    ]
    tensors = {name: one for name, one in list(namespace.items()) if _is_plain(one) and name[0] != "_"}
    return {
        name: storage.nbytes()
        for name, tensor in tensors.items()
        for storage in (storages(tensor) if field_of(tensor, "is_cuda") else ())
        if any(storage.data_ptr() in segment for segment in split)
    }


def _is_plain(value: Any) -> bool:
    """Tell whether it is a tensor that a copy can stand in for, since nothing else sees its memory."""
    torch = sys.modules["torch"]
    if (
        type(value) is not torch.Tensor
        or field_of(value, "requires_grad")
        or field_of(value, "_use_count") > 1
    ):
        return False
    return all(torch._C._storage_Use_Count(one._cdata) <= 2 for one in storages(value))


def idle_pinned() -> int:
    read = getattr(sys.modules.get("torch._C"), "_cuda_hostMemoryStats", None)
    stats = read() if read and allocators.torch_cuda_started() else {}
    # Older releases call the two figures reserved and allocated.
    names = (
        ("allocated_bytes", "active_bytes")
        if "active_bytes" in stats
        else ("reserved_bytes", "allocated_bytes")
    )
    held, in_use = (stats.get(name, {}).get("current", 0) for name in names)
    return max(0, int(held - in_use))


def release_pinned() -> None:
    if allocators.torch_cuda_started() and (
        release := getattr(sys.modules["torch._C"], "_host_emptyCache", None)
    ):
        release()
