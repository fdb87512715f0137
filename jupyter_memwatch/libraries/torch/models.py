"""The sizes and the structure of torch's modules and optimizers, read from their own dictionaries."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.torch.tensors import field_of, storages
from jupyter_memwatch.training.steps import Optimizer

Sizes = dict[int, int]  # by storage, so that each counts once

_CHECKPOINT = "from functools import partial\n\nfrom torch.utils.checkpoint import {}\n\n"
_OWN_CHECKPOINTING = (
    "activation_checkpointing",
    "gradient_checkpointing",
)  # transformers' name, and its older
# For each weight, in copies of it. Any other optimizer's state is known only once it has made it.
_STATES = {
    "Adam": 2,
    "AdamW": 2,
    "NAdam": 2,
    "RAdam": 2,
    "Adamax": 2,
    "Adadelta": 2,
    "Adagrad": 1,
    "RMSprop": 1,
}
_SEGMENTS = range(2, 9)


class Checkpoints(NamedTuple):
    blocks: list[Any]  # each a list of modules
    code: str  # with {model} for the model's name
    caution: str = ""


def sizes_on(device: Any, tensors: Iterable[Any]) -> Sizes:
    there = (one for one in tensors if is_tensor(one) and field_of(one, "device") == device)
    return {storage._cdata: storage.nbytes() for one in there for storage in storages(one)}


def is_tensor(value: object) -> bool:
    return safe.is_a(value, sys.modules["torch"].Tensor)


def is_module(value: object) -> bool:
    return safe.is_a(value, sys.modules["torch"].nn.Module)


def modules_in(*roots: Any) -> list[Any]:
    found = {id(root): root for root in roots}
    pending = list(roots)
    for module in pending:
        new = {id(child): child for child in _children(module).values() if id(child) not in found}
        found |= new
        pending += new.values()
    return pending


def weights_of(*roots: Any) -> Iterator[Any]:
    """Yield the parameters and the buffers."""
    for module in modules_in(*roots):
        for kind in ("_parameters", "_buffers"):
            yield from (one for one in _entries(module, kind).values() if one is not None)


def outermost(modules: Iterable[Any]) -> list[Any]:
    modules = list({id(one): one for one in modules}.values())
    inner = {id(one) for module in modules for one in modules_in(module)[1:]}
    return [one for one in modules if id(one) not in inner]


def parameters_of(optimizer: Any) -> list[Any]:
    return [one for group in safe.attribute(optimizer, "param_groups") or () for one in group["params"]]


def state_of(optimizer: Any) -> Iterator[Any]:
    for state in _entries(optimizer, "state").values():
        for value in dict.values(state) if safe.is_a(state, dict) else ():
            yield from value if type(value) is list else [value]


def describe_optimizer(optimizer: Any, trained: Sequence[int], on_gpu: bool) -> tuple[Optimizer, int, int]:
    """Return it with its expected state and temporaries, from the sizes of the weights that it trains."""
    name, settings = safe.class_name(type(optimizer)), safe.attribute(optimizer, "defaults") or {}
    is_stock = safe.module_of(type(optimizer)).startswith("torch.optim.")
    copies = (
        _STATES.get(name, 0) + bool(settings.get("momentum") or settings.get("amsgrad")) if is_stock else 0
    )
    largest, is_fused = max(trained, default=0), bool(settings.get("fused"))
    is_at_once = on_gpu if settings.get("foreach") is None else settings["foreach"]
    scratch = (
        0 if is_fused or name == "SGD" else sum(trained) if is_at_once and name in _STATES else 2 * largest
    )
    can_fuse = is_stock and name in ("Adam", "AdamW") and not is_fused
    return Optimizer(name, can_fuse, largest), copies * sum(trained), scratch


def own_checkpointing(model: Any) -> str | None:
    """Name the setting of a Hugging Face model that has one, and has it off."""
    modules = modules_in(model)
    if any(safe.attribute(one, name) is True for one in modules for name in _OWN_CHECKPOINTING):
        return None
    classes = [safe.class_dict(base) for one in modules[:4] for base in safe.bases(type(one))]
    if not any(one.get(f"supports_{name}") is True for one in classes for name in _OWN_CHECKPOINTING):
        return None
    return next(
        (name for name in _OWN_CHECKPOINTING if any(f"{name}_enable" in one for one in classes)), None
    )


def checkpoints(model: Any) -> Checkpoints | None:
    """Find the model's repeated blocks, and write the code that checkpoints them."""
    modules, stacks = modules_in(model), list(_stacks(model, ""))
    if any("forward" in safe.attributes(one) for one in modules[1:]):
        return None  # as after this very code
    has_statistics = any(_entries(one, "_buffers").get("running_mean") is not None for one in modules)
    caution = "Batch norm then updates its running statistics twice." * has_statistics
    blocks = [[block] for _, stack in stacks for block in stack]
    owner = next((path for path, one in _near_the_top(model) if _has_own(one)), None)
    if owner is not None:
        if (setting := own_checkpointing(model)) is None:
            return None
        code = f'{{model}}{owner}.{setting}_enable({{{{"use_reentrant": False}}}})'
        if not all(safe.attribute(block, "training") for [block] in blocks):
            code, caution = (
                f"{code}\n{{model}}.train()",
                "It works only in training mode, which turns dropout on.",
            )
        return Checkpoints(blocks, code, caution)
    if not stacks:
        return next(filter(None, (_in_segments(*pair, caution) for pair in _near_the_top(model))), None)
    paths = [f"{{model}}{path}" for path, _ in stacks]
    each = paths[0] if len(paths) == 1 else f"[*{', *'.join(paths)}]"
    code = (
        f"for block in {each}:\n    block.forward = partial(checkpoint, block.forward, use_reentrant=False)"
    )
    return Checkpoints(blocks, _CHECKPOINT.format("checkpoint") + code, caution)


def _has_own(module: Any) -> bool:
    return any("gradient_checkpointing_enable" in safe.class_dict(one) for one in safe.bases(type(module)))


def _near_the_top(module: Any, path: str = "", depth: int = 2) -> Iterator[tuple[str, Any]]:
    yield path, module
    for name, child in _children(module).items() if depth else ():
        yield from _near_the_top(child, path + _step_to(module, name), depth - 1)


def _stacks(module: Any, path: str) -> Iterator[tuple[str, list[Any]]]:
    """Yield the outermost runs of like blocks, each with the code that follows the model's name to get it."""
    children = _children(module)
    if _is_a(module, "Sequential", "ModuleList"):
        runs = [
            list(run) for _, run in groupby(enumerate(children.values()), key=lambda one: id(type(one[1])))
        ]
        run = max((run for run in runs if _children(run[0][1])), key=len, default=[])
        if len(run) > 1:
            part = "" if len(run) == len(children) else f"[{run[0][0]}:{run[-1][0] + 1}]"
            yield path + part, [block for _, block in run]
            return
    for name, child in children.items():
        yield from _stacks(child, path + _step_to(module, name))


def _in_segments(path: str, module: Any, caution: str) -> Checkpoints | None:
    """Split a flat stack of layers. Each segment starts with weights, so none changes its input in place."""
    layers = list(_children(module).values())
    if not _is_a(module, "Sequential") or "forward" in safe.attributes(module):
        return None
    has_weights = [any(True for _ in weights_of(layer)) for layer in layers]
    for count in sorted(_SEGMENTS, key=lambda count: abs(count - math.sqrt(sum(has_weights)))):
        size = len(layers) // count
        if size > 1 and all(has_weights[size * at] for at in range(1, count)):
            whole = f"{{model}}{path}"
            code = f"{whole}.forward = partial(checkpoint_sequential, {whole}, {count}, use_reentrant=False)"
            blocks = [
                layers[size * at : size * at + size] for at in range(count - 1)
            ]  # the last is left alone
            return Checkpoints(blocks, _CHECKPOINT.format("checkpoint_sequential") + code, caution)
    return None


def _step_to(parent: Any, name: str) -> str:
    if name.isidentifier():
        return f".{name}"
    is_listed = _is_a(parent, "Sequential", "ModuleList")
    position = list(_children(parent)).index(name)
    return f"[{position}]" if is_listed else f".get_submodule({name!r})".replace("{", "{{").replace("}", "}}")


def _is_a(module: Any, *names: str) -> bool:
    return safe.is_a(module, tuple(getattr(sys.modules["torch"].nn, name) for name in names))


def _children(module: Any) -> dict[str, Any]:
    return {name: child for name, child in _entries(module, "_modules").items() if child is not None}


def _entries(owner: Any, name: str) -> dict[Any, Any]:
    found = safe.attribute(owner, name)
    return dict.copy(found) if safe.is_a(found, dict) else {}
