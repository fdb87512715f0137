"""Gets garbage and allocators' caches back to the system."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import sys

from jupyter_memwatch.heap import pools
from jupyter_memwatch.probes import allocators
from jupyter_memwatch.probes.process import resident


def settle() -> int:
    """Returns the resident size afterwards."""
    # What a finalizer or a weak reference's callback lets go of is only found by the next pass.
    for _ in range(3):
        if gc.collect() < 100:
            break
    if pool := pools.arrow_pool():
        pool.release_unused()
    if trim := pools.c_function("malloc_trim", ctypes.c_int, ctypes.c_size_t):
        trim(0)
    return resident()


def release_gpu_caches() -> int:
    """Returns the bytes of VRAM that torch and CuPy gave up."""
    released = 0
    if allocators.torch_cuda_started():
        released += _torch_reserved()
        sys.modules["torch.cuda"].empty_cache()
        released -= _torch_reserved()
    if cupy := sys.modules.get("cupy"):
        with contextlib.suppress(RuntimeError):  # no driver, or no device
            pool = cupy.get_default_memory_pool()
            before = pool.total_bytes()
            pool.free_all_blocks()
            released += before - pool.total_bytes()
            cupy.get_default_pinned_memory_pool().free_all_blocks()
    return released


def _torch_reserved() -> int:
    return sum(usage.reserved or 0 for usage in allocators.read_torch())
