"""What TensorFlow, torch, JAX and CuPy have in use on each GPU.

Asking a framework starts its runtime, which takes VRAM and freezes its device settings. So each is
found in sys.modules, and read only once the user's own code has started it.
"""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from jupyter_memwatch.probes import cuda
from jupyter_memwatch.probes.carried import CarriedCounter


class Usage(NamedTuple):
    framework: str  # tensorflow, torch, jax or cupy
    index: int  # type: ignore[assignment]  # as CUDA numbers the visible devices
    live: int
    peak: int | None  # since the runtime started, or the user last reset it; None if there is no counter
    reserved: int | None = None  # the pool, live tensors included
    fragments: int = 0  # the free part of the pool that can't be given back
    limit: int | None = None  # a cap on the pool
    recent_peak: int | None = None  # since we last reset the counter; None if we can't
    requests: int | None = None  # a count of allocations


def _tensorflow_device(name: str) -> tuple[str, int]:
    """GPU:0 has several spellings."""
    found = re.search(r"([a-z]+):?(\d*)$", name.lower())
    return (found[1], int(found[2] or 0)) if found else (name, 0)


_TORCH = CarriedCounter(
    ("_cuda_memoryStats", "_accelerator_getDeviceStats"),
    ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"),
    figures=lambda stats: stats["allocated_bytes"]["all"],
    device_of=int,
)
_TENSORFLOW = CarriedCounter(
    ("TFE_GetMemoryInfo",), ("TFE_ResetMemoryStats",), figures=dict, device_of=_tensorflow_device
)
_COUNTERS = {"torch._C": _TORCH, "tensorflow.python.pywrap_tfe": _TENSORFLOW}

_mps_started = False
_torch_limits: dict[int, int | None] = {}
_cupy_pools: dict[int, Usage] = {}


def tensorflow_started() -> bool:
    return bool(getattr(_tensorflow_context(), "_initialized", False))


def torch_cuda_started() -> bool:
    is_initialized = _attribute("torch.cuda", "is_initialized")
    return is_initialized is not None and bool(is_initialized())


def torch_mps_started() -> bool:
    return _mps_started


def note_mps_tensor() -> None:
    """torch has no way to ask whether Apple's GPU has been started, but a tensor on it is proof."""
    global _mps_started
    _mps_started = True


def jax_started() -> bool:
    # backends_are_initialized() waits on a lock for as long as they take to start.
    return _attribute("jax._src.xla_bridge", "_default_backend") is not None


def take_over_counters() -> None:
    """Let `read` reset the peak counters of the frameworks that have been imported."""
    for name, counter in _COUNTERS.items():
        if not counter.is_wanted and (module := sys.modules.get(name)):
            counter.take_over(vars(module))


def release_counters() -> None:
    for counter in _COUNTERS.values():
        counter.release()


def read(*, reset: bool = False) -> list[Usage]:
    usages: list[Usage] = []
    for reader in (
        read_tensorflow(reset=reset),
        read_torch(reset=reset),
        read_mps(),
        read_jax(),
        read_cupy(),
    ):
        with contextlib.suppress(Exception):  # a half-imported module, a changed API or a broken GPU
            usages += reader
    return usages


def read_tensorflow(kind: str = "GPU", *, reset: bool = False) -> Iterator[Usage]:
    if not tensorflow_started():
        return
    context, first = _tensorflow_context(), 0
    # It numbers its logical devices in the order of the physical ones, and can split a card into several.
    devices = {int(one.name.rpartition(":")[2]): one for one in context.get_visible_devices(kind)}
    for index in sorted(devices):
        splits = context.get_logical_device_configuration(devices[index]) or [None]
        names = [f"{kind}:{first + part}" for part in range(len(splits))]
        first += len(splits)
        caps = [getattr(split, "memory_limit", None) for split in splits]
        limit = None if None in caps else int(sum(filter(None, caps)) * 2**20)
        if _TENSORFLOW.is_wanted and len(names) == 1:
            stats, recent, peak = _TENSORFLOW.read(context._context_handle, names[0], reset=reset)
            yield Usage("tensorflow", index, stats["current"], peak, limit=limit, recent_peak=recent)
        else:
            parts = [context.get_memory_info(name) for name in names]
            live, peak = (sum(part[figure] for part in parts) for figure in ("current", "peak"))
            yield Usage("tensorflow", index, live, peak, limit=limit)


def read_torch(*, reset: bool = False) -> Iterator[Usage]:
    if not torch_cuda_started():
        return
    module = sys.modules["torch.cuda"]
    # Under cudaMallocAsync, a reset would select the device.
    is_ours = _TORCH.is_wanted and module.get_allocator_backend() == "native"
    for index in range(module.device_count()):  # by index: selecting a device would create its context
        recent: int | None = None
        if is_ours:
            stats, recent, peak = _TORCH.read(index, reset=reset)
        elif stats := module.memory_stats_as_nested_dict(index):
            peak = stats["allocated_bytes"]["all"]["peak"]
        else:
            continue
        live, reserved = (stats[name]["all"]["current"] for name in ("allocated_bytes", "reserved_bytes"))
        fragments = min(_unreturnable(stats), reserved - live)
        yield Usage("torch", index, live, peak, reserved, fragments, _torch_limit(index, reserved), recent)


def _unreturnable(stats: Any) -> int:
    """Count the free parts of segments that have a live block, and the pools of CUDA graphs."""
    pools = [stats.get("inactive_split_bytes"), *stats.get("reserved_bytes_by_private_pools", {}).values()]
    return sum(pool["all"]["current"] for pool in pools if pool)


def _torch_limit(index: int, reserved: int) -> int | None:
    """Ask only about this thread's device, since some releases select the one that they are asked about."""
    module, read_fraction = sys.modules["torch.cuda"], _attribute("torch._C", "_cuda_getMemoryFraction")
    if reserved and read_fraction and index == module.current_device():
        fraction = read_fraction(index)
        total = module.get_device_properties(index).total_memory if fraction < 1 else None
        _torch_limits[index] = total and int(fraction * total)
    return _torch_limits.get(index)


def torch_uuids() -> list[str]:
    """List the devices in CUDA's own order, once torch has started."""
    with contextlib.suppress(Exception):  # older releases don't say
        if torch_cuda_started():
            module = sys.modules["torch.cuda"]
            return [f"GPU-{module.get_device_properties(at).uuid}" for at in range(module.device_count())]
    return []


def read_mps() -> Iterator[Usage]:
    if torch_mps_started():
        mps = sys.modules["torch.mps"]
        yield Usage("torch", 0, mps.current_allocated_memory(), None, mps.driver_allocated_memory())


def mps_size() -> int | None:
    """How much of the RAM Metal recommends for the GPU. Older releases of torch don't say."""
    recommended = _attribute("torch.mps", "recommended_max_memory")
    return recommended() if recommended and torch_mps_started() else None


def read_jax() -> Iterator[Usage]:
    if not jax_started():
        return
    for device in _attribute("jax._src.xla_bridge", "_default_backend").local_devices():
        stats = device.memory_stats() if device.platform == "gpu" else None
        known = {name: figure for name, figure in (stats or {}).items() if figure >= 0}  # -1 is unknown
        if "bytes_in_use" in known:
            figures = known["bytes_in_use"], known.get("peak_bytes_in_use"), known.get("pool_bytes")
            limit, requests = known.get("bytes_limit") or None, known.get("num_allocs")
            yield Usage("jax", device.local_hardware_id, *figures, limit=limit, requests=requests)


def read_cupy() -> Iterator[Usage]:
    """Its pool answers only for this thread's device, and would start the driver to find that."""
    if "cupy" in sys.modules and (cuda.was_seen_started() or torch_cuda_started()):
        cupy = sys.modules["cupy"]
        pool, index = cupy.get_default_memory_pool(), cupy.cuda.runtime.getDevice()
        if (reserved := pool.total_bytes()) or index in _cupy_pools:
            limit = pool.get_limit() or None
            _cupy_pools[index] = Usage("cupy", index, pool.used_bytes(), None, reserved, limit=limit)
        yield from list(_cupy_pools.values())


def _tensorflow_context() -> Any:
    context_safe = _attribute("tensorflow.python.eager.context", "context_safe")
    return context_safe() if context_safe else None


def _attribute(module: str, name: str) -> Any:
    """None until the import has got that far."""
    return getattr(sys.modules.get(module), name, None)
