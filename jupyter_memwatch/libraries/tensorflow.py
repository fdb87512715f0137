"""TensorFlow's tensors, variables, errors and pools."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import OPAQUE, Adapter, Buffer, Form, Pool, Role
from jupyter_memwatch.libraries.base import GpuUse, Library, is_backend
from jupyter_memwatch.libraries.errors import DTYPE, SHAPE, ErrorForm
from jupyter_memwatch.libraries.numpy import address
from jupyter_memwatch.libraries.tf_data import slicing_hook
from jupyter_memwatch.probes import allocators
from jupyter_memwatch.text import format_size
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.training.runs import Runs

_POOL = Pool(
    "TensorFlow",
    "TensorFlow keeps up to {size} of freed tensors in its own pool, and reuses it. "
    "Only a restart returns that; "
    "set TF_ONEDNN_USE_SYSTEM_ALLOCATOR=true before importing it to do without the pool.",
)
_EACH_GPU = 'import tensorflow as tf\n\nfor gpu in tf.config.list_physical_devices("GPU"):\n    '
_GROW = f"{_EACH_GPU}tf.config.experimental.set_memory_growth(gpu, True)"
# Only "true" and "false" count, in lower case, and either overrides set_memory_growth.
_FORCE_GROWTH = "TF_FORCE_GPU_ALLOW_GROWTH"
_FORCE = f'import os\n\nos.environ["{_FORCE_GROWTH}"] = "true"'


def _host_pool() -> Pool | None:
    """oneDNN's allocator keeps what tensors have freed, unless it is switched off."""
    system = os.environ.get("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "").lower() in ("1", "true")
    return None if system or os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0" else _POOL


class EagerTensor(Adapter):
    role = Role.ARRAY
    float32_template = 'tf.cast({0}, "float32")'

    def buffers(self, obj: Any) -> Iterable[Buffer]:
        if not (obj.dtype.is_floating or obj.dtype.is_integer or obj.dtype.is_bool or obj.dtype.is_complex):
            return
        size = self.visible_bytes(obj)
        if "CPU" not in obj.backing_device:
            yield Buffer(size, on_gpu=True, pool=_POOL)
            return
        # A reshaped tensor shares its source's buffer, which only the address shows.
        values = self.values(obj) if size >= 2**16 else None
        yield Buffer(size, None if values is None else address(values), pool=_host_pool())

    def visible_bytes(self, obj: Any) -> int:
        return math.prod(obj._shape_tuple()) * obj.dtype.size  # type: ignore[no-any-return]

    def dtype(self, obj: Any) -> str:
        return obj.dtype.name  # type: ignore[no-any-return]

    def values(self, obj: Any) -> Any:
        if "CPU" not in obj.backing_device:
            return None
        try:
            return sys.modules["numpy"].asarray(memoryview(obj))
        except (BufferError, ValueError):  # a dtype that the buffer protocol lacks
            return None

    def form(self, obj: Any) -> Form:
        return Form(self.dtype(obj), obj._shape_tuple())

    def float32_keeps_views(self, arrays: list[Any], buffer_size: float) -> bool:
        """TensorFlow shares a buffer between a tensor and its reshapes."""
        return set(map(self.visible_bytes, arrays)) == {buffer_size}

    def to_float32(self, arrays: list[Any], buffer_size: float) -> Callable[[Any], Any]:
        tf = sys.modules["tensorflow"]
        if not self.float32_keeps_views(arrays, buffer_size):
            return lambda tensor: tf.cast(tensor, "float32")
        whole = tf.cast(arrays[0], "float32")
        return lambda tensor: tf.reshape(whole, tensor.shape)


class TfVariable(Adapter):
    """Reading a variable runs an operation, so its size comes from its shape."""

    def buffers(self, obj: Any) -> Iterable[Buffer]:
        shape, dtype, handle = (safe.attribute(obj, name) for name in ("_shape", "_dtype", "_handle"))
        if safe.class_name(type(handle)) == "EagerTensor":
            on_gpu = "CPU" not in handle.device
            size = (shape.num_elements() or 0) * dtype.size
            yield Buffer(size, key=id(handle), on_gpu=on_gpu, pool=_POOL if on_gpu else _host_pool())

    def describe(self, obj: Any) -> str:
        return f"{safe.attribute(obj, '_dtype').name} {safe.attribute(obj, '_shape')}"


class TfDataset(Adapter):
    is_dataset = True


class Machinery(Adapter):
    is_dull = True


_MACHINERY = Machinery()


class TensorFlow(Library):
    name = "tensorflow"
    adapters = {
        "tensorflow.EagerTensor": EagerTensor(),
        "tensorflow.BaseResourceVariable": TfVariable(),
        "tensorflow.DatasetV2": TfDataset(),
        "tensorflow.Context": OPAQUE,
        "tensorflow.DType": OPAQUE,
    }
    error_forms = (
        ErrorForm(rf"OOM when allocating tensor with shape ?\[{SHAPE}\](?: and{DTYPE})?", "either"),
        ErrorForm(r"Dst tensor is not initialized", "vram", whole_input=True),
        ErrorForm(r"failed to allocate memory \[Op:|\bfailed to allocate memory\s{1,9}\[\[", "either"),
    )

    def match(self, cls: type) -> Adapter | None:
        """A trained model has thousands of objects in its traced graphs, and its weights in none of them."""
        graphs = ("tensorflow.python.framework", "tensorflow.python.eager", "tensorflow.core", "inspect")
        return _MACHINERY if safe.module_of(cls).startswith(graphs) else None

    def idle_pool_note(self, min_bytes: int) -> str | None:
        try:
            idle = sum((usage.peak or 0) - usage.live for usage in allocators.read_tensorflow("CPU"))
        except ValueError:  # without oneDNN there is no pool, and no figure
            return None
        return _POOL.note.format(size=format_size(idle)) if idle >= min_bytes else None

    def gpu_use(self) -> GpuUse | None:
        build = getattr(sys.modules.get("tensorflow.python.platform.build_info"), "build_info", {})
        started = allocators.tensorflow_started()
        if not started and not (build.get("is_cuda_build") and is_backend("tensorflow")):
            return None
        return GpuUse(
            name="tensorflow",
            title="TensorFlow",
            started=started,
            restrained=_is_restrained(),
            share_at_start="nearly all",
            grow_code=_FORCE if os.environ.get(_FORCE_GROWTH) == "false" else _GROW,
            cap_code=_cap_code,
        )

    def training_hooks(self, runs: Runs) -> list[Target]:
        return [slicing_hook(runs)]


def _cap_code(cap: int, total: int) -> str:
    return (
        f"{_EACH_GPU}cap = tf.config.LogicalDeviceConfiguration(memory_limit={math.ceil(cap / 2**20)})\n"
        "    tf.config.set_logical_device_configuration(gpu, [cap])"
    )


def _is_restrained() -> bool:
    if (forced := os.environ.get(_FORCE_GROWTH)) == "true":
        return True
    context = sys.modules["tensorflow.python.eager.context"].context_safe()
    settings = vars(context) if context else {}
    # Listing the devices ourselves would freeze the list. Until someone does, nothing is set.
    if settings.get("_physical_devices") is None:
        return False
    gpus = [device for device in settings["_visible_device_list"] if device.device_type == "GPU"]
    growing, capped = settings["_memory_growth_map"], settings["_virtual_device_map"]
    return all((growing.get(gpu) and forced != "false") or gpu in capped for gpu in gpus)
