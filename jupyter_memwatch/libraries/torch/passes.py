"""Describes a training step in torch: when its backward pass begins, when it ends, and when it fails."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.torch import models
from jupyter_memwatch.libraries.torch.graph import Graph
from jupyter_memwatch.libraries.torch.models import Sizes, sizes_on
from jupyter_memwatch.libraries.torch.stack import batch_size, padding_in, shape_of, tensors_in, variables_in
from jupyter_memwatch.libraries.torch.tensors import field_of
from jupyter_memwatch.libraries.torch.trainers import Place, TorchTrainer
from jupyter_memwatch.model import Phase
from jupyter_memwatch.training.calls import Call, name_of
from jupyter_memwatch.training.footprint import Footprint
from jupyter_memwatch.training.log import Trace
from jupyter_memwatch.training.steps import Padding, TrainingStep

_MAX_GLOBALS = 5000


@dataclass(frozen=True, kw_only=True)
class ForwardPass:
    """What a forward pass has left. It has no reference to a weight, since even a weak one stops a swap."""

    device: Any
    call: Call
    batch_size: int | None
    weights: Sizes
    trained: Sizes
    footprint: Footprint
    in_half: Footprint | None = None
    old_gradients: int = 0
    padding: Padding | None = None
    models: tuple[weakref.ref[Any], ...] = ()
    held: tuple[weakref.ref[Any], ...] = ()

    @property
    def still_held(self) -> int:
        return sum(sizes_on(self.device, (one() for one in self.held)).values())

    def gradients(self, optimizer: Any) -> int:
        alive = [model for one in self.models if (model := one()) is not None]
        return _gradients(self.device, [*models.weights_of(*alive), *models.parameters_of(optimizer)])

    def with_optimizer(self, memory: str, optimizer: Any, made_at: Place | None) -> TrainingStep:
        """Return the step as the graph and the optimizer's kind predict it."""
        own = sizes_on(self.device, models.parameters_of(optimizer))
        trained = [size for storage, size in self.trained.items() if storage in own]
        described, expected, scratch = models.describe_optimizer(
            optimizer, trained, self.device.type == "cuda"
        )
        state = sum(sizes_on(self.device, models.state_of(optimizer)).values()) or expected
        call = replace(self.call, optimizer=made_at) if isinstance(self.call, TorchTrainer) else self.call
        return TrainingStep(
            memory=memory,
            call=call,
            batch_size=self.batch_size,
            weights=sum((self.weights | own).values()),
            footprint=replace(self.footprint, state=state, update_scratch=scratch),
            in_half=self.in_half and replace(self.in_half, state=state, update_scratch=scratch),
            optimizer=described,
            padding=self.padding,
        )


def read_forward_pass(
    loss: Any, trace: Trace, call: Call, namespace: Mapping[str, Any], of_loader: Sequence[int]
) -> ForwardPass | None:
    graph = Graph(loss)
    if (device := graph.device) is None:
        return None
    variables, trained = variables_in(trace), sizes_on(device, graph.leaves)
    in_use = _models_with(trained, device, variables, namespace)
    weights = trained | sizes_on(device, models.weights_of(*in_use))
    tensors = [found for name, value in variables for found in tensors_in(name, value)]
    # A statement that is only `loss.backward()` doesn't name the batch.
    tensors += (
        pair
        for pair in list(namespace.items())[-_MAX_GLOBALS:]
        if models.is_tensor(pair[1]) and graph.keeps(pair[1])
    )
    inputs = [pair for pair in tensors if pair[1] not in graph and not field_of(pair[1], "requires_grad")]
    leading = {size for _, one in inputs for size in shape_of(one)[:1]}
    size = batch_size(graph.first_shape, of_loader or _expected(call), leading)
    batch = [pair for pair in inputs if shape_of(pair[1])[:1] == (size,)]
    outputs = [one for _, one in tensors if one in graph]
    kept = [*outputs, *(one for _, one in batch if _fills_its_storage(one, device))]
    held = {storage: size for storage, size in sizes_on(device, kept).items() if storage not in weights}

    call, blocks = _with_model(call, in_use, device, namespace)
    gradients, old = sum(trained.values()), _gradients(device, graph.leaves)
    footprint = Footprint(
        ops=graph.ops(weights, held, blocks),
        held=sum(held.values()),
        gradients=gradients,
        accumulates=2 * old > gradients,
    )
    in_half = None
    if graph.can_autocast and (halves := graph.halves()):
        halved = sum(
            sizes_on(device, (one for one in outputs if graph.is_made_in_half(one, halves))).values()
        )
        in_half = replace(
            footprint, ops=graph.ops(weights, held, blocks, halves), held=footprint.held - halved / 2
        )
    return ForwardPass(
        device=device,
        call=call,
        batch_size=size,
        weights=weights,
        trained=trained,
        footprint=footprint,
        in_half=in_half,
        old_gradients=old,
        padding=padding_in(batch),
        models=tuple(map(weakref.ref, in_use)),
        held=tuple(map(weakref.ref, kept)),
    )


def read_failure(
    trace: Trace, call: Call, namespace: Mapping[str, Any], optimizer: Any
) -> ForwardPass | None:
    """Describe a step whose graph was never read, from the weights alone."""
    variables = variables_in(trace)
    running = [value for name, value in variables if name == "self" and models.is_module(value)]
    parameters = models.parameters_of(optimizer) or list(models.weights_of(*running))
    if not parameters:
        return None
    device = field_of(max(parameters, key=lambda one: field_of(one, "numel")), "device")
    trained = sizes_on(device, (one for one in parameters if field_of(one, "requires_grad")))
    in_use = _models_with(trained, device, variables, namespace)
    tensors = [found for name, value in variables for found in tensors_in(name, value)]
    given = [
        one
        for name, value in variables[::-1]
        if name in ("args", "kwargs")
        for one in tensors_in(name, value)
    ]
    shape = next(filter(None, (shape_of(one) for _, one in given if not field_of(one, "requires_grad"))), ())
    footprint = Footprint(gradients=sum(trained.values()))
    is_full = all(field_of(one, "element_size") == 4 for _, one in tensors if field_of(one, "requires_grad"))
    return ForwardPass(
        device=device,
        call=_with_model(call, in_use, device, namespace)[0],
        batch_size=batch_size(shape, _expected(call), set()),
        weights=trained | sizes_on(device, models.weights_of(*in_use)),
        trained=trained,
        footprint=footprint,
        in_half=footprint if is_full else None,
        padding=padding_in(tensors),
    )


def phase_of(trace: Trace) -> Phase:
    """Go by the innermost frame that tells, since an optimizer's step can call the other two."""
    for frame, _ in reversed(trace):
        module, function = safe.frame_module(frame), frame.f_code.co_name
        if module.startswith("torch.autograd") and "backward" in function:
            return "backward"
        if module.startswith("torch.optim.") and not any(
            one.f_code.co_name == "_call_impl" for one, _ in trace
        ):
            return "optimizer"
    return "forward"


def _expected(call: Call) -> list[int]:
    return [call.batch_size] if call.batch_size else []


def _models_with(
    trained: Sizes, device: Any, variables: Iterable[tuple[str, Any]], namespace: Mapping[str, Any]
) -> list[Any]:
    """Find the models that the code uses. Those that have any of these weights come first, largest first."""

    def sized(values: Iterable[Any]) -> list[tuple[bool, int, Any]]:
        found = (
            (one, sizes_on(device, models.weights_of(one)))
            for one in models.outermost(filter(models.is_module, values))
        )
        return [(not trained.keys().isdisjoint(sizes), sum(sizes.values()), one) for one, sizes in found]

    in_use = sized(value for _, value in variables)
    if not any(is_trained for is_trained, _, _ in in_use):
        in_use += (one for one in sized(list(namespace.values())[-_MAX_GLOBALS:]) if one[0])
    return [model for _, _, model in sorted(in_use, key=lambda one: one[:2], reverse=True)]


def _with_model(
    call: Call, in_use: list[Any], device: Any, namespace: Mapping[str, Any]
) -> tuple[Call, dict[int, int]]:
    """Add the model's name and its checkpoints. Also return the block of each of its weights."""
    if not in_use or not isinstance(call, TorchTrainer):
        return call, {}
    # A trainer or torch.compile may have wrapped the model that the notebook has a name for.
    names = {id(value): name for name, value in list(namespace.items())[::-1] if name[:1] != "_"}
    model = next((one for one in models.modules_in(in_use[0])[:4] if id(one) in names), in_use[0])
    if sum(1 for _ in models.weights_of(model)) != sum(1 for _ in models.weights_of(in_use[0])):
        model = in_use[0]
    found = models.checkpoints(model)
    blocks = enumerate(found.blocks if found else ())
    by_storage = {
        storage: at for at, block in blocks for storage in sizes_on(device, models.weights_of(*block))
    }
    call = replace(call, model=name_of(model, namespace), device=device.type)
    return replace(call, checkpoints=found and (found.code, found.caution)), by_storage


def _fills_its_storage(tensor: Any, device: Any) -> bool:
    """A slice of the data set doesn't."""
    own: int = field_of(tensor, "numel") * field_of(tensor, "element_size")
    return sum(sizes_on(device, [tensor]).values()) <= 2 * own


def _gradients(device: Any, weights: Iterable[Any]) -> int:
    leaves = (one for one in weights if field_of(one, "is_leaf"))
    return sum(sizes_on(device, (field_of(one, "grad") for one in leaves)).values())
