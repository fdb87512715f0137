"""What to change when a training step in torch doesn't fit, in the user's own names."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.base import Trace
from jupyter_memwatch.libraries.errors import Shortage
from jupyter_memwatch.model import Gpu, Remedy
from jupyter_memwatch.source.parse import parse
from jupyter_memwatch.text import format_size
from jupyter_memwatch.training.calls import FREE_FAILED_STEP, HALVE_BATCH, Call, name_of

MIXED_PRECISION = "Train in mixed precision, which about halves the activations"
CHECKPOINTING = "Compute the activations again for the backward pass, which takes about a third more time"
_SHUFFLES = {"torch.RandomSampler": True, "torch.SequentialSampler": False}
_TRAINERS = ("lightning", "pytorch_lightning", "transformers.trainer")


@dataclass(frozen=True, kw_only=True)
class TorchStep(Call):
    """A step that failed, under any trainer. Subclasses have that trainer's code."""

    loader: str | None = None  # the notebook's name for it
    shuffles: bool = False

    def step_remedies(
        self, shortage: Shortage, free: int | None, gpus: Sequence[Gpu], full: Gpu | None
    ) -> list[Remedy]:
        device = {"ram": "cpu", "unified": "mps"}.get(shortage.where, "cuda")
        remedies = defragment(shortage)
        if self.batch_size != 1:
            remedies += self.smaller_batches()
        remedies += [*self.mixed_precision(device), *self.checkpointing()]
        return remedies if device == "cpu" else [*remedies, FREE_FAILED_STEP]

    def smaller_batches(self) -> list[Remedy]:
        code = None
        if self.loader and self.batch_size:
            code = (
                f"from torch.utils.data import DataLoader\n\n{self.loader} = DataLoader(\n"
                f"    {self.loader}.dataset, batch_size={self.batch_size // 2}, shuffle={self.shuffles},\n"
                f"    collate_fn={self.loader}.collate_fn, num_workers={self.loader}.num_workers,\n)"
            )
        return [Remedy(HALVE_BATCH, code)]

    def mixed_precision(self, device: str) -> list[Remedy]:
        raise NotImplementedError

    def checkpointing(self) -> list[Remedy]:
        code = self.model and (
            "from functools import partial\nfrom torch import nn\n"
            "from torch.utils.checkpoint import checkpoint\n\n"
            f"for child in {self.model}.children():\n"
            "    for block in child if isinstance(child, nn.ModuleList) else [child]:\n"
            "        block.forward = partial(checkpoint, block.forward, use_reentrant=False)"
        )
        return [Remedy(f"{CHECKPOINTING}. It helps a model whose blocks have several layers each.", code)]


@dataclass(frozen=True, kw_only=True)
class OwnStep(TorchStep):
    optimizer: str | None = None
    forward: str | None = None  # the line of the loop that called the model

    def smaller_batches(self) -> list[Remedy]:
        text = (
            "To train as before, add up the gradients of two batches. Count them with enumerate, "
            "as step, and use this in place of the loop's zero_grad, backward and step:"
        )
        name = self.optimizer or "optimizer"
        code = f"(loss / 2).backward()\nif step % 2 == 1:\n    {name}.step()\n    {name}.zero_grad()"
        return [*super().smaller_batches(), Remedy(text, code)]

    def mixed_precision(self, device: str) -> list[Remedy]:
        code = self.forward and f'with torch.autocast("{device}", torch.bfloat16):\n    {self.forward}'
        return [Remedy(f"{MIXED_PRECISION}: run the model and the loss under torch.autocast.", code)]

    def checkpointing(self) -> list[Remedy]:
        text = "Keep loss.item(), not loss, which holds its whole graph, and validate under torch.no_grad()."
        return [*super().checkpointing(), Remedy(text)]


def defragment(shortage: Shortage) -> list[Remedy]:
    if not (shortage.cached and shortage.size and shortage.cached >= shortage.size):
        return []
    text = (
        f"torch had {format_size(shortage.cached)} reserved and unused, but not in one piece. "
        "Restart the kernel and run this before anything uses the GPU:"
    )
    # torch's builds for Windows have no expandable segments.
    setting = "max_split_size_mb:128" if sys.platform == "win32" else "expandable_segments:True"
    return [Remedy(text, f'import os\n\nos.environ["PYTORCH_CUDA_ALLOC_CONF"] = "{setting}"')]


def own_step(trace: Trace, namespace: Mapping[str, Any]) -> OwnStep | None:
    """Return the step of a loop that the user wrote, if the error came from its forward or backward pass."""
    if any(safe.frame_module(frame).startswith(_TRAINERS) for frame, _ in trace):
        return None
    loops = [(one, line) for one, line in trace if _is_users(one) and "backward" in one.f_code.co_names]
    inner = [frame.f_code.co_name for frame, _ in trace if safe.frame_module(frame).startswith("torch.")]
    if not loops or not {"_call_impl", "backward"} & set(inner):
        return None
    frame, line = loops[-1]
    text = linecache.getline(frame.f_code.co_filename, line).strip()
    is_forward = "_call_impl" in inner and "backward" not in text and parse(text) is not None
    names = frame.f_code.co_varnames + frame.f_code.co_names
    used = [frame.f_locals.get(name, namespace.get(name)) for name in names]
    # A function is often given what the notebook has a name for, and the loop may be in its caller.
    used += [namespace.get(name) for outer, _ in trace for name in outer.f_code.co_names if _is_users(outer)]
    modules = [one.f_locals.get("self") for one, _ in trace if one.f_code.co_name == "_call_impl"]
    model = _first(modules + used, "torch.nn", "Module")
    optimizer = _first(used, "torch.optim", "Optimizer")
    return OwnStep(
        kind="fit",
        model=None if model is None else name_of(model, namespace),
        optimizer=None if optimizer is None else name_of(optimizer, {**frame.f_locals} | {**namespace}),
        forward=text if is_forward else None,
        **loader_fields(_first(used, "torch.utils.data", "DataLoader"), namespace),
    )


def loader_fields(loader: object, namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Describe a loader. Name it only if it is plain enough to be made again in a line."""
    batch_size, sampler = safe.attribute(loader, "batch_size"), safe.attribute(loader, "sampler")
    if type(batch_size) is not int:
        return {}
    shuffles = _SHUFFLES.get(safe.type_name(sampler))
    is_plain = safe.type_name(loader) == "torch.DataLoader" and shuffles is not None
    name = name_of(loader, namespace) if is_plain else None
    return {"batch_size": batch_size, "loader": name, "shuffles": bool(shuffles)}


def _is_users(frame: FrameType) -> bool:
    return not safe.is_installed(frame.f_code.co_filename)


def _first(values: list[Any], module: str, class_name: str) -> Any:
    cls = safe.attribute(sys.modules.get(module), class_name)
    return next((value for value in values if cls and safe.is_a(value, cls)), None)
