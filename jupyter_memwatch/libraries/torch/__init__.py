"""torch: its tensors, errors, caches and training steps."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Adapter, Weights
from jupyter_memwatch.libraries.base import GpuUse, Library
from jupyter_memwatch.libraries.errors import ASKED, ErrorForm
from jupyter_memwatch.libraries.torch import cache
from jupyter_memwatch.libraries.torch.loops import Loops
from jupyter_memwatch.libraries.torch.tensors import GRAPH_STEP, TorchTensor
from jupyter_memwatch.libraries.torch.trainers import own_loop
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.probes import allocators
from jupyter_memwatch.training.calls import Call
from jupyter_memwatch.training.log import Trace
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.training.runs import Runs


class Torch(Library):
    name = "torch"
    unsafe_calls = ("torch.autograd.backward", "torch.autograd.grad")
    adapters = {"torch.Tensor": TorchTensor(), "torch.Module": Weights(2), "torch.Optimizer": Weights(1)}
    plain_bases = ("torch.Dataset", "torch.IterableDataset", "torch.TensorDataset")
    error_forms = (
        ErrorForm(rf"DefaultCPUAllocator: [^:]{{1,40}}: you tried to allocate {ASKED}", "ram"),
        ErrorForm(rf"(?:CUDA|HIP) out of memory\. Tried to allocate {ASKED}", "vram"),
        ErrorForm(r"(?:CUDA|HIP) (?:(?:driver )?error: )?out of memory", "vram"),
        ErrorForm(r"CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED", "ram"),
        ErrorForm(r"CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "vram"),
        ErrorForm(r"CU(?:(?:BLAS|DNN|SOLVER|SPARSE)_STATUS|FFT)_ALLOC_FAILED", "vram"),
        ErrorForm(r"CUDA_ERROR_OUT_OF_MEMORY|\[CUDA\]: out of memory", "vram"),
        ErrorForm(r"DataLoader worker .{0,200}out of shared memory", "shm"),
        ErrorForm(r"unable to (?:allocate shared memory\(shm\) for|write to) file\s</torch_", "shm"),
        ErrorForm(rf"MPS backend out of memory.{{0,200}}?Tried to allocate {ASKED}", "unified"),
        ErrorForm(r"Invalid buffer size: (?P<size>\d{1,12}\.\d\d Gi?B)", "unified", limit="buffer"),
        ErrorForm(
            r"paging file is too small|(?:WinError |os error |error code: <)1455\b", "ram", limit="commit"
        ),
    )

    def match(self, cls: type) -> Adapter | None:
        """The built-in steps of a graph have no base class in common."""
        is_step = safe.module_of(cls) == "builtins" and "next_functions" in safe.class_dict(cls)
        return GRAPH_STEP if is_step else None

    def release_caches(self) -> int:
        if (backend := _started_backend()) is None:
            return 0
        before = _reserved()
        sys.modules[backend].empty_cache()
        cache.release_pinned()
        return before - _reserved()

    def gpu_use(self) -> GpuUse | None:
        if (backend := _started_backend()) is None:
            return None
        release = f"import torch\n\n{backend}.empty_cache()"
        return GpuUse(
            name="torch",
            title="torch",
            started=True,
            release_code=release,
            splitters=cache.splitters,
            defragment=cache.defragment(),
        )

    def idle_bytes(self) -> int:
        return cache.idle_pinned()

    def training_hooks(self, runs: Runs) -> list[Target]:
        return Loops(runs).targets()

    def call_in(self, trace: Trace, namespace: Mapping[str, Any]) -> Call | None:
        return own_loop(trace, namespace)

    def gpu_oom_remedies(self) -> list[Remedy]:
        return [
            Remedy("Run the forward pass under torch.autocast, and validation under torch.no_grad()."),
            Remedy("Keep loss.item(), not loss: the tensor holds its whole graph."),
        ]


def _started_backend() -> str | None:
    if allocators.torch_cuda_started():
        return "torch.cuda"
    return "torch.mps" if allocators.torch_mps_started() else None


def _reserved() -> int:
    return sum(usage.reserved or 0 for usage in allocators.read() if usage.framework == "torch")
