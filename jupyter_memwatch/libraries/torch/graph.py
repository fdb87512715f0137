"""Reads the sizes in an autograd graph, just before its backward pass. It unpacks no saved tensor."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.torch.models import Sizes, is_tensor, sizes_on
from jupyter_memwatch.libraries.torch.tensors import field_of, holding_fields, saved_by
from jupyter_memwatch.training.footprint import Op

_MAX_NODES = 20_000
_RESHAPES = re.compile(
    r"(T|Transpose|Permute|(Unsafe)?View|Reshape(Alias)?|Expand|(Uns|S)queeze|Alias|ToCopy|Split\w*|Slice|Select)$"
)
# What autocast does with an operation. Any other follows its inputs.
_IN_HALF = re.compile(r"(Add|Badd)?[Bb]?[Mm]m$|Mv$|Linear|Convolution|ScaledDotProduct|\w+Rnn")
_LOSSES = r"LogSoftmax|\w*Loss|BinaryCrossEntropy|KlDiv"
_IN_FULL = {
    "cpu": re.compile(_LOSSES),
    "cuda": re.compile(
        rf"{_LOSSES}|Softmax|Native(Layer|Group)Norm|(Pow|Exp|Log|Sum|Rsqrt|Softplus|Cumsum)$"
    ),
}


class _Size(NamedTuple):
    bytes: int
    is_float32: bool

    def under(self, is_half: bool) -> int:
        return self.bytes // 2 if is_half and self.is_float32 else self.bytes


class _Saved(NamedTuple):
    storage: int
    whole: _Size  # of the storage
    own: _Size
    maker: int | None  # the id of the node that made it; None for an input or a weight
    shape: tuple[int, ...]


@dataclass(eq=False)
class _Node:
    name: str
    outputs: list[_Size]
    shape: tuple[int, ...]
    edges: list[tuple[int, int]]  # the id of a node, and which of its outputs
    saved: list[_Saved] = field(default_factory=list)
    weights: Sizes | None = None  # that it is or reshapes, if it computes nothing from the batch


class Graph:
    """Drop it before the backward pass, since it holds the graph's nodes."""

    def __init__(self, loss: Any) -> None:
        self._found = _nodes_under(field_of(loss, "grad_fn"))
        self.leaves = [one.variable for one in self._found.values() if _name(one) == "AccumulateGrad"]
        by_device = Counter[Any]()
        for leaf in self.leaves:
            by_device[field_of(leaf, "device")] += field_of(leaf, "numel")
        self.device: Any = max(by_device, key=by_device.__getitem__, default=None)
        self.is_half = False  # some of it is in a 16-bit type
        self._nodes: dict[int, _Node] = {}
        self._inputs: dict[int, Any] = {}  # the saved tensors that no node made, by id
        # A weight's node has the highest number, and comes first here.
        for node in sorted(self._found.values(), key=lambda one: (one._sequence_nr() + 1) % 2**64):
            self._nodes[id(node)] = self._read(node)
        self._ops = {key: node for key, node in self._nodes.items() if node.weights is None}
        self._in_float32 = self._plain_attention()

    def __contains__(self, tensor: Any) -> bool:
        return id(field_of(tensor, "grad_fn")) in self._ops

    def keeps(self, tensor: Any) -> bool:
        return id(tensor) in self._inputs

    @property
    def can_autocast(self) -> bool:
        is_refused = self.device.type == "cuda" and "BinaryCrossEntropy" in {
            one.name for one in self._ops.values()
        }
        return not self.is_half and not is_refused and self.device.type in _IN_FULL

    @property
    def first_shape(self) -> tuple[int, ...]:
        """Return the shape of an early activation, which has the batch as one of its axes."""
        first = list(self._ops.values())[:4]
        if first and first[0].name == "CompiledFunction":
            shapes = [one.shape for one in first[0].saved if len(one.shape) > 1 and not self._is_leaf(one)]
            return Counter(shape[:1] for shape in shapes).most_common(1)[0][0] if shapes else ()
        return max((node.shape for node in first), key=lambda shape: (len(shape), shape[:1]), default=())

    def is_made_in_half(self, tensor: Any, halves: Container[int]) -> bool:
        return id(field_of(tensor, "grad_fn")) in halves

    def halves(self) -> set[int]:
        """Find the nodes whose results would be in 16 bits under autocast."""
        found = set[int]()
        for key, node in self._ops.items():
            inputs = [maker for maker, _ in node.edges if maker in self._ops]
            follows = inputs and found.issuperset(inputs) and not _IN_FULL[self.device.type].match(node.name)
            is_inside = key in self._in_float32 and not self._in_float32[key]
            if (_IN_HALF.match(node.name) or follows) and not is_inside:
                found.add(key)
        return found

    def ops(
        self, weights: Sizes, held: Container[int], blocks: Mapping[int, int], halves: Container[int] = ()
    ) -> list[Op]:
        """`held` and `blocks` go by storage. With `halves`, give the sizes under autocast."""
        counted = set[object]()
        saved = [self._saved(key, weights, held, halves, counted) for key in self._ops]
        backward = list(self._backward(halves))[::-1]
        in_blocks = _spread(self._blocks(weights, blocks))
        return [
            Op(
                activations,
                scratch,
                self._input(node, halves),
                shared,
                0,
                gradients,
                spare,
                copies,
                block,
                _squared(node),
            )
            for node, (activations, shared, copies), (scratch, gradients, spare), block in zip(
                self._ops.values(), saved, backward, in_blocks, strict=True
            )
        ]

    def _plain_attention(self) -> dict[int, bool]:
        """Find the nodes of unfused attention, which stays in float32. Each one's last node is True."""
        found: dict[int, bool] = {}
        keys, names = list(self._ops), [node.name for node in self._ops.values()]
        products = [at for at, name in enumerate(names) if name == "Bmm"]
        for first, last in pairwise(products):
            if "SafeSoftmax" in names[first:last]:
                found |= {keys[at]: at == last for at in range(first, last + 1)}
        return found

    def _is_leaf(self, saved: _Saved) -> bool:
        return any(saved.storage in (node.weights or ()) for node in self._nodes.values())

    def _read(self, node: Any) -> _Node:
        edges = [(id(maker), output) for maker, output in node.next_functions if maker is not None]
        found = _Node(_name(node), [], (), edges)
        if found.name == "AccumulateGrad":
            found.weights = sizes_on(self.device, [node.variable])
            return found
        sources = [self._nodes[maker].weights if maker in self._nodes else None for maker, _ in edges]
        if _RESHAPES.match(found.name) and sources and sources[0] is not None:
            found.weights = sources[0]
        with suppress(RuntimeError, AttributeError):  # a nested tensor has no shape
            for output in node._input_metadata:
                found.shape = found.shape or tuple(output.shape)
                found.outputs.append(_size(math.prod(output.shape) * output.dtype.itemsize, output.dtype))
                self.is_half |= output.dtype.is_floating_point and output.dtype.itemsize == 2
        kind: type = type(node)
        for name in holding_fields(kind):
            for tensor in filter(is_tensor, saved_by(node, name)):
                found.saved += self._describe(tensor, id(node) if re.search("result|output", name) else None)
        return found

    def _describe(self, tensor: Any, maker: int | None) -> Iterator[_Saved]:
        dtype, made_by = field_of(tensor, "dtype"), field_of(tensor, "grad_fn")
        own = field_of(tensor, "numel") * dtype.itemsize
        maker = maker if made_by is None else id(made_by)
        if maker is None:
            self._inputs[id(tensor)] = tensor
        shape = () if field_of(tensor, "is_nested") else tuple(field_of(tensor, "shape"))
        for storage, size in sizes_on(self.device, [tensor]).items():
            if maker is not None or size <= 2 * own:  # else it is a slice of the data set
                yield _Saved(storage, _size(size, dtype), _size(own, dtype), maker, shape)

    def _saved(
        self, key: int, weights: Sizes, held: Container[int], halves: Container[int], counted: set[object]
    ) -> tuple[int, int, int]:
        """Return the bytes that a node keeps: activations of its own, shared ones, and copies of weights."""
        node, activations, shared, copies = self._ops[key], 0, 0, 0
        halves = () if key in self._in_float32 else halves
        is_lowered = key in halves and bool(_IN_HALF.match(node.name))
        is_raised = bool(halves) and bool(_IN_FULL[self.device.type].match(node.name))
        for one in node.saved:
            is_half = one.maker in halves or (one.maker is None and key in halves and not is_lowered)
            is_weights = one.storage in weights or (one.maker in self._nodes and one.maker not in self._ops)
            if one.storage in weights and not (is_lowered and one.own.is_float32):
                continue
            if (
                not is_weights
                and one.own.is_float32
                and (is_half and is_raised) != (is_lowered and not is_half)
            ):
                activations += one.own.under(is_lowered)  # a cast, which is made for each use
            elif one.storage not in counted and one.storage not in held:
                counted.add(one.storage)
                copies += one.whole.under(is_lowered) * is_weights
                activations += one.whole.under(is_half) * (not is_weights)
            elif not is_weights and one.storage not in held:
                shared += one.whole.under(is_half)
        return activations, shared, copies

    def _backward(self, halves: Container[int]) -> Iterator[tuple[int, int, int]]:
        """Yield, from the last node on, its scratch, its new gradients and its spare ones."""
        waiting: dict[tuple[int, int], list[int]] = {}  # each list is one buffer, which several may share
        seen: Sizes = {}
        for key, node in reversed(self._ops.items()):
            taken = [waiting.pop((key, at)) for at in range(len(node.outputs)) if (key, at) in waiting]
            given, gradients, spare = [], 0, 0
            for edge in node.edges:
                maker = self._nodes.get(edge[0])
                if maker and maker.weights is not None:
                    new = sum(size for storage, size in maker.weights.items() if storage not in seen)
                    gradients, spare = gradients + new, spare + 2 * (sum(maker.weights.values()) - new)
                    seen |= maker.weights
                elif maker and edge[1] < len(maker.outputs):
                    size = maker.outputs[edge[1]].under(edge[0] in halves)
                    is_same = taken and not node.saved and node.outputs[0].under(key in halves) == size
                    given.append((edge, taken[0] if is_same or (taken and node.name == "Sum") else [size]))
            alive = {id(one): one[0] for one in (*waiting.values(), *taken, *(one for _, one in given))}
            yield sum(alive.values()), gradients, spare
            for edge, buffer in given:
                waiting[edge] = [max(buffer[0], waiting[edge][0])] if edge in waiting else buffer

    def _input(self, node: _Node, halves: Container[int]) -> int:
        makers = (
            (maker, self._ops[maker].outputs[at : at + 1]) for maker, at in node.edges if maker in self._ops
        )
        return max((one.under(maker in halves) for maker, sizes in makers for one in sizes), default=0)

    def _blocks(self, weights: Sizes, blocks: Mapping[int, int]) -> list[int | None]:
        """Give each node the block of its weights: -1 for those outside any, and None if it has none."""
        found: list[int | None] = []
        for node in self._ops.values():
            trained = (storage for maker, _ in node.edges for storage in self._weights_of(maker))
            used = [*trained, *(one.storage for one in node.saved if one.storage in weights)]
            found.append(blocks.get(used[0], -1) if used else None)
        return found

    def _weights_of(self, key: int) -> Sizes:
        return (key in self._nodes and self._nodes[key].weights) or {}


def _squared(node: _Node) -> float:
    """Scores are (batch, heads, length, length), or have the first two as one, after a batched product."""

    def is_square(shape: tuple[int, ...]) -> bool:
        return (len(shape) == 4 or (len(shape) == 3 and node.name == "Bmm")) and shape[-1] == shape[-2]

    whole = sum(one.own.bytes for one in node.saved)
    return (
        sum(one.own.bytes for one in node.saved if is_square(one.shape)) / whole
        if whole
        else is_square(node.shape)
    )


def _spread(blocks: list[int | None]) -> list[int | None]:
    """A block lasts until other weights are used. With none to come, it is as long as the block before."""
    spread: list[int | None] = []
    lengths, present = Counter[int](), -1
    last = max((at for at, block in enumerate(blocks) if block is not None), default=0)
    for at, block in enumerate(blocks):
        present = present if block is None else block
        if at > last and lengths[present] >= lengths[present - 1]:
            present = -1
        lengths[present] += present >= 0
        spread.append(present if present >= 0 else None)
    return spread


def _nodes_under(root: Any) -> dict[int, Any]:
    """Return nothing for a graph that would take too long. Each node stays alive, so that its id does."""
    found = {id(root): root} if root is not None else {}
    pending = list(found.values())
    for node in pending:
        for maker, _ in node.next_functions:
            if maker is not None and id(maker) not in found:
                found[id(maker)] = maker
                pending.append(maker)
        if len(found) > _MAX_NODES:
            return {}
    return found


def _name(node: Any) -> str:
    return safe.class_name(type(node)).partition("Backward")[0]


def _size(size: int, dtype: Any) -> _Size:
    return _Size(size, dtype.is_floating_point and dtype.itemsize == 4)
