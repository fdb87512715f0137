"""`gpu`: a framework holds, or is about to take, far more of the card than it uses, or more than there is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

from jupyter_memwatch import libraries
from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.base import GpuUse
from jupyter_memwatch.model import Cell, Finding, Gpu, Remedy
from jupyter_memwatch.probes import allocators
from jupyter_memwatch.probes.allocators import Usage
from jupyter_memwatch.rules.base import SLOW_CELL, Claim, Rule, card
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.text import format_size, listing
from jupyter_memwatch.training.runs import Event, Tick

_LEAST_IDLE = 2 * 10**9  # the CUDA context and its libraries alone take up to a GB
_MAX_NAMES = 4
_NO_FALLBACK = Remedy(
    'To get an error in place of the slowdown, set "CUDA - Sysmem Fallback Policy" to '
    '"Prefer No Sysmem Fallback" in the NVIDIA Control Panel, under Manage 3D settings.'
)


class GreedyFramework(Rule):
    def __init__(self) -> None:
        self._found: list[Finding] = []
        self._was_over = False

    def on_progress(self, facts: Facts, event: Event) -> list[Claim]:
        """A card that overflows slows the running cell, so that can't wait for its end."""
        if isinstance(event, Tick) and _is_over(facts) != self._was_over:
            return self._look(facts)
        return []

    def on_cell_end(self, facts: Facts, cell: Cell) -> list[Claim]:
        # One quick line can take the advice, or make it too late.
        return self._look(facts) if cell.seconds >= SLOW_CELL or self._found or _is_over(facts) else []

    on_quiet_cell_end = on_cell_end

    def on_review(self, facts: Facts) -> list[Claim]:
        return self._look(facts, eager=True)

    def _look(self, facts: Facts, *, eager: bool = False) -> list[Claim]:
        uses = [
            use
            for library in libraries.LIBRARIES
            if (eager or facts.readings.gpus(fresh=False)) and (use := library.gpu_use())
            # Other libraries import a framework that they never start, as torch's SummaryWriter does.
            if use.started or not {use.name, "keras", "tf_keras"}.isdisjoint(_imported(facts))
        ]
        gpus = facts.readings.gpus(fresh=eager and bool(uses))
        found = self._found = find_greedy(gpus, uses, allocators.read(), facts.namespace)
        self._was_over = _is_over(facts)
        return [Claim(finding, lambda _: self._found is found) for finding in found]


class LateDevices(Rule):
    """CUDA reads CUDA_VISIBLE_DEVICES once, and `torch.cuda.is_available()` is enough for that."""

    hints = ("CUDA_VISIBLE_DEVICES",)

    def on_review(self, facts: Facts) -> Iterator[Claim]:
        if (values := facts.readings.ignored_devices) is None or not facts.readings.gpus(fresh=False):
            return
        read, present = ("unset" if one is None else repr(one[:80]) for one in values)
        message = (
            f"CUDA_VISIBLE_DEVICES is now {present}, but was {read} when CUDA started, "
            "and CUDA reads it only once. This kernel still uses the GPUs that it saw then."
        )
        remedy = Remedy("Restart the kernel, and set it before the first import of a framework.")
        yield Claim(card("gpu:devices", message, remedy), lambda now: now.readings.ignored_devices == values)

    def on_cell_end(self, facts: Facts, cell: Cell) -> Iterator[Claim]:
        return self.on_review(facts)

    on_quiet_cell_end = on_cell_end


def _is_over(facts: Facts) -> bool:
    return any(_excess(gpu, gpu.now.reserved) for gpu in facts.readings.gpus(fresh=False))


def _excess(gpu: Gpu, reserved: int | None) -> int:
    return max(0, (reserved or 0) - gpu.total) if gpu.total and not gpu.unified else 0


def _imported(facts: Facts) -> Iterator[str]:
    """Yield the packages whose modules, functions or classes the notebook has a name for."""
    for value in tuple(facts.namespace.values()):
        if safe.is_a(value, type):
            yield safe.package_of(value)
        elif safe.is_a(value, ModuleType) or type(value) is FunctionType:
            name = value.__module__ if type(value) is FunctionType else safe.attribute(value, "__name__")
            yield name.partition(".")[0] if type(name) is str else ""


def find_greedy(
    gpus: Sequence[Gpu], uses: Sequence[GpuUse], usages: Sequence[Usage], namespace: Mapping[str, Any]
) -> list[Finding]:
    cards = [gpu for gpu in gpus if (gpu.total or gpu.unified) and not gpu.lost]
    findings = []
    for use in uses:
        if use.restrained or not cards:
            continue
        if use.started:
            findings += [found for gpu in cards if (found := _holds_too_much(gpu, use, usages, namespace))][
                :1
            ]
        elif use.share_at_start and cards[0].total:
            findings.append(_will_take_it_all(cards[0], use))
    return findings


def _will_take_it_all(gpu: Gpu, use: GpuUse) -> Finding:
    message = (
        f"{use.title} will take {use.share_at_start} of the {format_size(gpu.total)} on GPU {gpu.index} "
        "at its first operation, whatever it needs. It has not started, "
        "so it is still early enough to change that."
    )
    return card(f"gpu:{use.name}", message, *_restraints(use, gpu, cap=(gpu.total or 0) // 2))


def _holds_too_much(
    gpu: Gpu, use: GpuUse, usages: Sequence[Usage], namespace: Mapping[str, Any]
) -> Finding | None:
    on_card = {usage.framework: usage for usage in usages if usage.index == gpu.index}
    if (usage := on_card.pop(use.name, None)) is None:
        return None
    held = usage.reserved
    if use.name == "tensorflow" and gpu.now.process:  # it doesn't report its pool
        held = gpu.now.process - sum(other.reserved or other.live for other in on_card.values())
    if use.release_code and _excess(gpu, held):
        return _overflows(gpu, use, usage)
    # Where the cache can be handed back at any time, what counts is the use now.
    used = usage.live if use.release_code else usage.peak or usage.live
    if held is None or held - used < max(_LEAST_IDLE, used):  # it must hold at least twice what it used
        return None
    message = f"{use.title} holds {format_size(held)} of GPU {gpu.index}"
    if use.release_code and usage.fragments >= _LEAST_IDLE:
        return _fragmented(f"{message} and uses {format_size(used)}.", use, usage, namespace)
    if use.release_code:
        cache = held - used - usage.fragments
        rest = "Most of the rest" if gpu.unified else "The rest"  # Metal's own buffers are counted too
        rest = f"Of the rest, {format_size(cache)}" if usage.fragments > cache / 20 else rest
        message += (
            f" and uses {format_size(used)}. {rest} is its cache, which it can give back without a restart."
        )
        remedy = Remedy("For other processes to use it:", use.release_code)
        return card(f"gpu:{use.name}", message, remedy, gain=cache) if cache >= _LEAST_IDLE / 2 else None
    message += (
        f" and has used at most {format_size(used)}. That only matters if something else needs the card. "
        "It has started, so a change needs a restart of the kernel."
    )
    remedies = _restraints(use, gpu, cap=min(gpu.total or held, max(2 * used, 2**30)))
    return card(f"gpu:{use.name}", message, *remedies, gain=held - used)


def _fragmented(message: str, use: GpuUse, usage: Usage, namespace: Mapping[str, Any]) -> Finding:
    message += (
        f" It can't give back {format_size(usage.fragments)}, which shares its segments with tensors in use. "
        "It can still use it itself, for tensors that fit the gaps."
    )
    sizes = use.splitters(namespace, usage.fragments // 10) if use.splitters else {}
    names = [name for name in sizes if name.isidentifier() and sizes[name] <= usage.fragments // 10][
        :_MAX_NAMES
    ]
    remedies = [use.defragment] if use.defragment else []
    if names:
        message += f" Among them: {listing([f'{name} ({format_size(sizes[name])})' for name in names])}."
        out = [f"{name} = {name}.cpu()" for name in names]
        back = [f"{name} = {name}.cuda({usage.index})" for name in names]
        code = (
            (use.release_code or "").replace("\n\n", "\n\n" + "\n".join(out) + "\n", 1)
            + "\n"
            + "\n".join(back)
        )
        remedies.insert(0, Remedy("Move them out of the way while the cache is emptied:", code))
    return card(f"gpu:{use.name}", message, *remedies, names=names, gain=usage.fragments)


def _overflows(gpu: Gpu, use: GpuUse, usage: Usage) -> Finding:
    message = (
        f"{use.title} holds {format_size(usage.reserved)} for GPU {gpu.index}, which has "
        f"{format_size(gpu.total)}. On Windows and WSL the driver keeps the rest in RAM and raises no error, "
        "but the work can be many times slower."
    )
    remedies = [Remedy("Use a smaller batch or mixed precision, so that a step fits on the card.")]
    if not _excess(gpu, usage.live):
        text = f"Only {format_size(usage.live)} is in use now. Give the cache back:"
        remedies.insert(0, Remedy(text, use.release_code))
    gain = _excess(gpu, usage.reserved)
    return card("gpu:overflow", message, *remedies, _NO_FALLBACK, gain=gain, urgent=True)


def _restraints(use: GpuUse, gpu: Gpu, cap: int) -> tuple[Remedy, ...]:
    when = "Restart, and run this first" if use.started else "Run this now"
    grow = Remedy(f"{when}, so that it takes memory only as it needs it:", use.grow_code)
    code = use.cap_code(cap, gpu.total or cap) if use.cap_code else None
    return grow, Remedy(f"Or cap it at {format_size(cap)}:", code)
