"""What the frameworks that the user has imported are holding, and how they are set up. Starts none."""

from __future__ import annotations

import importlib.util
import math
import os
import sys
from collections.abc import Iterator
from typing import Any

from jupyter_memwatch.advice.gpu import Framework
from jupyter_memwatch.probes import allocators

_MAX_STEPS = 100_000


def gpu_users() -> list[Framework]:
    """The frameworks that use a GPU, or will."""
    usages = allocators.read()

    def peaks(name: str) -> dict[int, int]:
        return {usage.index: usage.peak for usage in usages if usage.framework == name}

    # Keras imports frameworks that it won't use.
    backend = getattr(sys.modules.get("keras.src.backend.config"), "_BACKEND", None)
    found = []
    build = getattr(sys.modules.get("tensorflow.python.platform.build_info"), "build_info", {})
    started = allocators.tensorflow_started()
    if started or (build.get("is_cuda_build") and backend in (None, "tensorflow")):
        found.append(Framework("tensorflow", started, _tensorflow_is_restrained(), peaks("tensorflow")))
    started = allocators.jax_started()
    meant = "jax" in sys.modules and backend in (None, "jax")
    if started or (meant and importlib.util.find_spec("jax_plugins")):
        found.append(Framework("jax", started, _jax_is_restrained(), peaks("jax")))
    if allocators.torch_cuda_started():
        found.append(Framework("torch", True, False, peaks("torch")))
    return found


def _tensorflow_is_restrained() -> bool:
    if os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH", "").lower() == "true":
        return True
    context = sys.modules["tensorflow.python.eager.context"].context_safe()
    settings = vars(context) if context else {}
    # Listing the devices ourselves would freeze the list. Until someone does, nothing is set.
    if settings.get("_physical_devices") is None:
        return False
    gpus = [device for device in settings["_visible_device_list"] if device.device_type == "GPU"]
    return all(
        settings["_memory_growth_map"].get(gpu) or gpu in settings["_virtual_device_map"] for gpu in gpus
    )


def _jax_is_restrained() -> bool:
    if os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "").lower() in ("false", "0"):
        return True
    caps = {"XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_ALLOCATOR"}
    return not caps.isdisjoint(os.environ)


def embedded_bytes(value: Any) -> int:
    """The tensors that a tf.data.Dataset was made from; 0 for anything else."""
    eager = getattr(sys.modules.get("tensorflow.python.framework.ops"), "EagerTensor", None)
    for stage in _stages(value):
        if type(tensors := vars(stage).get("_tensors")) is list:
            numeric = [
                tensor for tensor in tensors if type(tensor) is eager and tensor.dtype.name != "string"
            ]
            return sum(math.prod(tensor.shape) * tensor.dtype.size for tensor in numeric)
    return 0


def shuffle_bytes(value: Any) -> int:
    """What the largest shuffle buffer of a tf.data.Dataset holds when full; 0 if none, or unknown."""
    stages, largest = list(_stages(value)), 0
    if not all(type(stage).__module__.startswith("tensorflow.") for stage in stages):
        return 0  # element_spec would be the user's code
    for stage in stages:
        count = vars(stage).get("_buffer_size")
        if type(stage).__name__ == "_ShuffleDataset" and type(count).__name__ == "EagerTensor":
            tensorflow = sys.modules["tensorflow"]
            specs = tensorflow.nest.flatten(stage.element_spec)
            dense = [s for s in specs if type(s) is tensorflow.TensorSpec and s.dtype.name != "string"]
            element = sum((spec.shape.num_elements() or 0) * spec.dtype.size for spec in dense)
            largest = max(largest, int(count) * element)
    return largest


def _stages(value: Any) -> Iterator[Any]:
    """A tf.data.Dataset and those that it reads from, last first."""
    dataset = getattr(sys.modules.get("tensorflow.python.data.ops.dataset_ops"), "DatasetV2", None)
    while dataset and issubclass(type(value), dataset):
        yield value
        value = vars(value).get("_input_dataset")


def kept_steps(value: Any) -> int:
    """How many steps' graphs a torch tensor sums up, or a list of tensors collects."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    if type(value) is list:
        return sum(type(item) is tensor and item.grad_fn is not None for item in value[:_MAX_STEPS])
    node, steps = value.grad_fn if type(value) is tensor else None, 0
    while steps < _MAX_STEPS and type(node).__name__ == "AddBackward0":
        node, steps = node.next_functions[0][0], steps + 1  # type: ignore[union-attr]
    return steps
