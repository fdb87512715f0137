"""Which changes would lower a training step's peak, and by how much. A trainer's `Ways` writes their code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from jupyter_memwatch.model import RAM, Remedy
from jupyter_memwatch.probes.malloc import read_malloc
from jupyter_memwatch.text import format_size
from jupyter_memwatch.training.calls import Call
from jupyter_memwatch.training.footprint import Footprint
from jupyter_memwatch.training.steps import TrainingStep, margin

_LEAST_SAVING, _LEAST_SHARE = 16 * 2**20, 0.05  # of the step's own memory
_MUCH_PADDING = 0.25
_MUCH_KEPT = 0.1  # by malloc, of the step's own memory
_HALF_KERNELS = 13 * 10**6  # kept by the first bfloat16 step, as measured on a processor with AVX512-BF16
_FREEZE = Remedy(
    "Train fewer weights, by freezing layers or with LoRA. Frozen ones need no gradient or state."
)


class Way(NamedTuple):
    """How to make a change under one trainer."""

    code: str | None = None
    how: str = ""  # a sentence to follow the advice


@dataclass(frozen=True, kw_only=True)
class Ways(Call):
    """Each method returns None if the change is not possible, or is made already."""

    adafactor_copies: int = 1  # of the largest weight, which its update takes

    def smaller_batch(self, size: int, times: int) -> Way | None:
        return Way()

    def mixed_precision(self) -> Way | None:
        return Way(how="Run the model and the loss under torch.autocast.")

    def checkpointing(self) -> Way | None:
        return None

    def less_padding(self) -> Way | None:
        return Way(how="Pad each batch when it is collated, and not when it is tokenized.")

    def fused_optimizer(self) -> Way | None:
        return Way(how="Give it fused=True.")

    def lighter_optimizer(self) -> Way | None:
        return Way()


class _Change(NamedTuple):
    text: str
    way: Way | None
    after: Footprint
    overhead: int = 0  # what the change takes beside its tensors

    @property
    def peak(self) -> float:
        return self.after.peak + self.overhead


def advise(step: TrainingStep, capacity: int | None, kept_by_malloc: int = 0) -> list[Remedy]:
    """List first the changes to the part that dominates. `capacity` is the most that the memory can hold."""
    ways = step.call if isinstance(step.call, Ways) else Ways(kind="fit")
    room = None if capacity is None else capacity - step.other - step.weights
    steady, is_priced = step.steady, bool(step.footprint.ops)
    fixed = steady.gradients + steady.state
    is_hopeless = room is not None and step.failed_in is not None and fixed >= room
    # A step that failed later may still need too much for its activations.
    is_optimizers = step.failed_in == "optimizer" or (is_priced and steady.phase == "optimizer")
    groups = [
        [] if is_optimizers or is_hopeless else list(_for_activations(step, ways, room)),
        list(_for_optimizer(step, ways)),
    ]
    if is_priced:
        least = max(_LEAST_SAVING, _LEAST_SHARE * (step.weights + steady.peak))
        moment = steady.moments()[steady.phase]
        groups = [[one for one in group if steady.peak - one.peak >= least] for group in groups]
        groups[0].sort(key=lambda change: change.peak)
        is_state_first = moment.optimizer > moment.activations + moment.temporaries
    else:
        is_state_first = room is not None and fixed + steady.update_scratch >= room
        is_worth_it = room is None or steady.state + steady.update_scratch >= _LEAST_SHARE * room
        groups[1] *= is_optimizers or (is_worth_it and steady.state >= _LEAST_SAVING)
    changes = [one for group in (groups[::-1] if is_state_first else groups) for one in group if one.way]
    is_much_kept = kept_by_malloc >= max(4 * _LEAST_SAVING, _MUCH_KEPT * (step.weights + steady.peak))
    # What malloc keeps doesn't fall with the tensors, so the other savings hold only once it has gone.
    first = [_return_at_once(kept_by_malloc)] if is_much_kept and read_malloc() is not None else []
    condition = ", once malloc returns its blocks" if first else ""
    prices = (_price(steady.peak - one.peak, condition) * is_priced for one in changes)
    remedies = [_remedy(one, price) for one, price in zip(changes, prices, strict=True)]
    remedies += [_FREEZE] * (is_optimizers or is_hopeless or (is_priced and not remedies))
    return [*first, *remedies]


def _for_activations(step: TrainingStep, ways: Ways, room: int | None) -> Iterator[_Change]:
    steady, size = step.steady, step.batch_size
    if size is None:
        text = "Halve the batch size, and add up the gradients of two batches"
        yield _Change(text, Way(), replace(steady.scaled(0.5), accumulates=True))
    elif size > 1:
        times = _times_smaller(step, room)
        smaller = -(-size // times)
        text = f"Use batches of {smaller:,}, and add up the gradients of {times} of them for each update"
        after = replace(steady.scaled(smaller / size), accumulates=True)
        yield _Change(text, ways.smaller_batch(smaller, times), after)
    if (padding := step.padding) and 1 - padding.longest / padding.length >= _MUCH_PADDING:
        text = f"Pad each batch only to its longest row, which so far has {padding.longest:,} tokens"
        yield _Change(text, ways.less_padding(), steady.shortened(padding.longest / padding.length))
    if step.in_half:
        text = "Train in mixed precision, which changes the last digits of the results"
        overhead = _HALF_KERNELS if step.memory == RAM else 0
        yield _Change(text, ways.mixed_precision(), replace(step.in_half, has_state=True), overhead)
    text = "Compute each block's activations again in the backward pass, for about a third more time"
    yield _Change(text, ways.checkpointing(), steady.checkpointed())


def _times_smaller(step: TrainingStep, room: int | None) -> int:
    """Halve the batch, and again for as long as the forecast says that it won't fit."""
    times, steady = 2, replace(step.steady, accumulates=True)
    while room and steady.ops and step.failed_in and times < (step.batch_size or 0):
        if steady.scaled(1 / times / margin(step)).peak <= room:
            break
        times *= 2
    return min(times, step.batch_size or 2)


def _for_optimizer(step: TrainingStep, ways: Ways) -> Iterator[_Change]:
    steady, optimizer = step.steady, step.optimizer
    if optimizer.can_fuse and (steady.ops or step.failed_in == "optimizer"):
        text = f"Use the fused {optimizer.name}, which makes no temporaries"
        yield _Change(text, ways.fused_optimizer(), replace(steady, update_scratch=0))
    if steady.state > 1.5 * steady.gradients:  # as in Adam and its kin
        text = f"Use Adafactor, which has next to no state. It learns unlike {optimizer.name}, so tune it"
        after = replace(steady, state=0, update_scratch=ways.adafactor_copies * optimizer.largest_weight)
        yield _Change(text, ways.lighter_optimizer(), after)


def _return_at_once(kept: int) -> Remedy:
    text = (
        f"First have malloc return each large block when it is freed{_price(kept)}. That changes no result, "
        "and takes more time. Restart, and begin with this:"
    )
    return Remedy(text, "import ctypes\n\nctypes.CDLL(None).mallopt(-3, 2**17)  # M_MMAP_THRESHOLD")


def _price(saving: float, condition: str = "") -> str:
    return f" (about {format_size(float(f'{saving:.2g}'))} less{condition})"


def _remedy(change: _Change, price: str) -> Remedy:
    way = change.way or Way()
    return Remedy(f"{change.text}{price}. {way.how}".strip(), way.code)
