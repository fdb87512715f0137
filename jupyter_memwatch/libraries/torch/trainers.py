"""The code that changes a training step in torch, in the user's own names. Each trainer adds its own."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.torch import loop_edits
from jupyter_memwatch.libraries.torch.models import is_module
from jupyter_memwatch.libraries.torch.stack import is_users, variables_in
from jupyter_memwatch.training.advice import Way, Ways
from jupyter_memwatch.training.calls import name_of
from jupyter_memwatch.training.log import Trace

TRIM_PADDING = """def without_padding(rows, collate={0}):
    batch = collate(rows)
    mask = batch["attention_mask"]
    padded = [name for name in batch if getattr(batch[name], "shape", ())[:2] == mask.shape]
    for name in padded:
        batch[name] = batch[name][:, mask.bool().any(0)]
    return batch

{0} = without_padding"""
OLD_CARDS = "A GPU from before Ampere needs float16"
OLD_PROCESSORS = "It is slow on a processor with no instructions for bfloat16."

_TRAINERS = ("lightning", "pytorch_lightning", "transformers.trainer")
_IN_A_STEP = {"_call_impl", "backward", "step"}


class Place(NamedTuple):
    """A line of the user's code, with the cell or file that it is in."""

    source: str
    line: int
    name: str = ""  # of what is called there


@dataclass(frozen=True, kw_only=True)
class TorchTrainer(Ways):
    device: str = "cuda"
    loader: str | None = None  # the notebook's name for it
    has_named_inputs: bool = True  # its batches are dictionaries
    checkpoints: tuple[str, str] | None = None  # their code, and what to mind
    optimizer: Place | None = None  # where it was made

    def forward_line(self) -> int | None:
        """Find the line that calls the model, in the code that calls backward()."""
        return None

    def checkpointing(self) -> Way | None:
        if self.checkpoints is None:
            return None
        return Way(self.model and self.checkpoints[0].format(model=self.model), self.checkpoints[1])

    def less_padding(self) -> Way | None:
        if self.loader is None or not self.has_named_inputs:
            return super().less_padding()
        return Way(TRIM_PADDING.format(f"{self.loader}.collate_fn"))

    def fused_optimizer(self) -> Way | None:
        code = self.optimizer and loop_edits.fused(*self.optimizer)
        return Way(code, "Make it this way, and train again:") if code else super().fused_optimizer()

    def lighter_optimizer(self) -> Way | None:
        if not hasattr(sys.modules["torch.optim"], "Adafactor"):
            return None
        code = self.optimizer and loop_edits.adafactor(*self.optimizer)
        return Way(code, "Make it this way, and train again:" if code else "It is torch.optim.Adafactor.")

    def resized_loader(self, size: int) -> str | None:
        """Change it in place, which keeps all its other settings."""
        return self.loader and f"{self.loader}.batch_sampler.batch_size = {size}  # or give it to DataLoader"


@dataclass(frozen=True, kw_only=True)
class OwnLoop(TorchTrainer):
    loop: Place
    models: frozenset[str] = frozenset()  # as the loop names them

    def forward_line(self) -> int | None:
        return loop_edits.forward_line(self.loop.source, self.loop.line, self.models)

    def smaller_batch(self, size: int, times: int) -> Way | None:
        # Accumulating with batches of the old size would raise the peak.
        code = loop_edits.accumulating(self.loop.source, self.loop.line, times, None if self.loader else size)
        return Way(code and "\n\n".join(filter(None, (self.resized_loader(size), code))))

    def mixed_precision(self) -> Way | None:
        code = loop_edits.under_autocast(self.loop.source, self.loop.line, self.models, self.device)
        how = f"{OLD_CARDS} and a GradScaler." if self.device == "cuda" else OLD_PROCESSORS
        return Way(code, how) if code else super().mixed_precision()


def own_loop(trace: Trace, namespace: Mapping[str, Any]) -> OwnLoop | None:
    """Describe a loop that the user wrote, if the trace is in one of its steps."""
    if "torch" not in sys.modules or any(
        safe.frame_module(frame).startswith(_TRAINERS) for frame, _ in trace
    ):
        return None
    loops = [at for at, (one, _) in enumerate(trace) if is_users(one) and "backward" in one.f_code.co_names]
    if not loops:
        return None
    (frame, line), below = trace[loops[-1]], trace[loops[-1] + 1 :]
    inner = {one.f_code.co_name for one, _ in below if safe.frame_module(one).startswith("torch.")}
    if not inner & _IN_A_STEP and "backward" not in linecache.getline(frame.f_code.co_filename, line):
        return None
    variables = variables_in(trace[: loops[-1] + 1])
    loaders = (value for _, value in variables if safe.type_name(value) == "torch.DataLoader")
    named = [one for one in loaders if _batch_size(one)]
    training = [
        one for one in named if safe.type_name(safe.attribute(one, "sampler")) != "torch.SequentialSampler"
    ]
    source = "".join(linecache.getlines(frame.f_code.co_filename))
    # Parse the cell only if there are several loaders to choose from.
    names = loop_edits.looped_over(source, line) if len(set(map(id, named))) > 1 else set()
    looped = [value for name, value in variables if name in names]
    # Of a training and a validation loader, the loop's own, or else the one that shuffles.
    loader = next(
        (one for one in named if any(one is other for other in looped)), next(iter(training + named), None)
    )
    return OwnLoop(
        kind="fit",
        loop=Place(source, line),
        models=frozenset(name for name, value in variables_in([(frame, line)]) if is_module(value)),
        has_named_inputs=any(_has_mask(value) for _, value in variables),
        **loader_fields(loader, namespace),
    )


def loader_fields(loader: object, namespace: Mapping[str, Any]) -> dict[str, Any]:
    size = _batch_size(loader)
    return {"batch_size": size, "loader": name_of(loader, namespace)} if size else {}


def optimizer_place(optimizer: object, trace: Trace) -> Place | None:
    """Return where an optimizer is being made, if that is in the user's own code."""
    callers = [pair for pair in trace if not safe.frame_module(pair[0]).startswith("torch.")]
    if not callers or not is_users(frame := callers[-1][0]):
        return None
    source = "".join(linecache.getlines(frame.f_code.co_filename))
    return Place(source, callers[-1][1], safe.class_name(type(optimizer)))


def batch_size_of(sampler: object) -> int | None:
    size = safe.attribute(sampler, "batch_size")
    return size if type(size) is int else None


def _batch_size(loader: object) -> int | None:
    sampler = safe.attribute(loader, "batch_sampler")
    return batch_size_of(sampler) if safe.type_name(sampler) == "torch.BatchSampler" else None


def _has_mask(value: object) -> bool:
    batch = safe.attribute(value, "data") if safe.class_name(type(value)) == "BatchEncoding" else value
    return type(batch) is dict and "attention_mask" in batch
