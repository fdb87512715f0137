"""A training step's peak in words."""

from __future__ import annotations

from collections.abc import Sequence

from jupyter_memwatch.model import RAM, Gpu, Parts, Phase
from jupyter_memwatch.peaks.words import describe_line
from jupyter_memwatch.text import format_size, listing
from jupyter_memwatch.training.steps import TrainingStep

PHASES: dict[Phase, str] = {
    "forward": "the forward pass",
    "backward": "the backward pass",
    "optimizer": "the optimizer's step",
}
_MUCH_PADDING = 0.2


def named_parts(parts: Parts) -> dict[str, int]:
    """Return those that make up the peak."""
    sizes = {
        "weights": parts.weights,
        "gradients": parts.gradients,
        "optimizer state": parts.optimizer,
        "activations": parts.activations,
        "temporaries": parts.temporaries,
        "the rest of the step": parts.unsplit,
        "other": parts.other,
    }
    return {name: size for name, size in sizes.items() if size}


def parts_beside(parts: Parts) -> dict[str, int]:
    """Return what the kernel holds on top of the peak."""
    cache = "kept by malloc" if parts.memory == RAM else "cache"
    sizes = {cache: parts.cache, "fragments": parts.fragments, "CUDA context": parts.context}
    return {name: size for name, size in sizes.items() if size}


def describe_step(parts: Parts, batch_size: int | None, gpus: Sequence[Gpu]) -> str:
    """Return words such as "A training step on 64 samples peaks at 4 GB on GPU 0, in the backward pass"."""
    index = next((gpu.index for gpu in gpus if gpu.uuid == parts.memory), None)
    memory = "in RAM" if parts.memory == RAM else "on the GPU" if index is None else f"on GPU {index}"
    batch = f" with a batch of {batch_size:,}" if batch_size else ""
    phase = f", in {PHASES[parts.phase]}" if parts.phase else ""
    place = f", in {describe_line(parts.at)}" if parts.at else "."
    size = "about " * parts.estimated + format_size(parts.peak)
    return f"A training step{batch} peaks at {size} {memory}{phase}{place}"


def describe_fit(largest_batch: int | None) -> str:
    if largest_batch is None:
        return ""
    return (
        f"Batches of up to about {largest_batch:,} would fit." if largest_batch else "No batch would fit now."
    )


def describe_padding(step: TrainingStep) -> str:
    share = step.padding.share if step.padding else 0
    return f"{share:.0%} of the batch is padding." if share >= _MUCH_PADDING else ""


def describe_failure(step: TrainingStep, capacity: int | None) -> str:
    """Say where a step ran out of memory, and what it needs."""
    steady, phase = step.steady, PHASES[step.failed_in or "forward"]
    batch = f", with a batch of {step.batch_size:,}" if step.batch_size else ""
    fixed = step.weights + steady.gradients + steady.state
    parts = {"weights": step.weights, "gradients": steady.gradients, "optimizer state": steady.state}
    sizes = [f"{format_size(size)} of {name}" for name, size in parts.items() if size]
    sentences = [
        f"It was in {phase} of a training step{batch}.",
        f"Whatever the batch size, training takes {listing(sizes)}.",
    ]
    if capacity is not None and step.other + fixed >= capacity:
        sentences.append("That alone is too much, so a smaller batch won't help.")
    elif step.failed_in == "optimizer":
        sentences.append("The activations are gone by then, so a smaller batch won't help.")
    elif steady.ops:
        activations, peak = format_size(steady.activations), format_size(step.peak_with(steady))
        sentences.append(f"With {activations} of activations, the step needs about {peak}.")
    elif step.batch_size != 1:
        sentences.append("Its activations were not measured, so half the batch may still be too much.")
    return " ".join(filter(None, (*sentences, describe_padding(step))))
