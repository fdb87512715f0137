"""What a tf.data pipeline copies and buffers."""

from __future__ import annotations

import ast
import math
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.source.parse import parse
from jupyter_memwatch.training.calls import IMPORT_BATCHES, arrays_in
from jupyter_memwatch.training.method_hooks import Target
from jupyter_memwatch.training.runs import Runs, SlicingBegins

_SLICES = "tensorflow.python.data.ops.from_tensor_slices_op"


def slicing_hook(runs: Runs) -> Target:
    def announce(_dataset: Any, caller: FrameType) -> None:
        if safe.frame_module(caller) == _SLICES:
            runs.announce(SlicingBegins(arrays_in(caller.f_locals.get("tensors"), runs.namespace)))

    return Target(_SLICES, "_TensorSliceDataset", "__init__", announce)


def embedded_bytes(value: Any) -> int:
    """The tensors that a tf.data.Dataset was made from; 0 for anything else."""
    eager = getattr(sys.modules.get("tensorflow.python.framework.ops"), "EagerTensor", None)
    for stage in _stages(value):
        if type(tensors := vars(stage).get("_tensors")) is list:
            numeric = [one for one in tensors if type(one) is eager and one.dtype.name != "string"]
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


def without_slices(statement: str) -> Remedy:
    return Remedy(
        "Give fit jupyter_memwatch.batches(x, y) instead, which reads the arrays a batch at a time. It takes "
        "the place of shuffle and batch; any other step of the pipeline has to move into the model.",
        _instead_of_slices(statement),
    )


def _instead_of_slices(source: str) -> str | None:
    """Only for a pipeline that batches() replaces in full."""
    tree = parse(source)
    if tree is None or not tree.body or not isinstance(tree.body[0], ast.Assign):
        return None
    name, node = ast.unparse(tree.body[0].targets[0]), tree.body[0].value
    options: dict[str, str] = {}
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        step = node.func.attr
        first = next(iter([*node.args, *(keyword.value for keyword in node.keywords)]), None)
        if step == "from_tensor_slices" and first is not None:
            data = first.elts if isinstance(first, ast.Tuple) else [first]
            if len(data) > 2 or "batch_size" not in options:  # else a later line goes on with it
                return None
            arguments = [*map(ast.unparse, data), *(f"{key}={value}" for key, value in options.items())]
            return f"{IMPORT_BATCHES}\n\n{name} = batches({', '.join(arguments)})"
        if step == "batch" and first is not None:
            options["batch_size"] = ast.unparse(first)
        elif step == "shuffle":
            options["shuffle"] = "True"
        elif step not in ("prefetch", "cache"):
            return None
        node = node.func.value
    return None
