"""Describes a Keras call from its frame, without running the user's code or keeping their data."""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.libraries.errors import Shortage
from jupyter_memwatch.libraries.keras.feeding import arguments_of, leaves_of, through_batches, with_arguments
from jupyter_memwatch.libraries.keras.remedies import (
    accumulate,
    is_idle,
    mirror,
    mixed_precision,
    smaller_batch,
    smaller_model,
)
from jupyter_memwatch.libraries.keras.weights import Weights, measure_weights
from jupyter_memwatch.model import Gpu, Parts, Remedy, RunKind
from jupyter_memwatch.source.names import calls_in
from jupyter_memwatch.source.replace import excerpt
from jupyter_memwatch.source.script import CodeCell, Script, Statement
from jupyter_memwatch.text import format_size
from jupyter_memwatch.training.calls import Array, Call, arrays_in, name_of
from jupyter_memwatch.training.log import Trace

_TRAINERS = (".trainer", ".training")  # the ends of their modules' names
_KINDS: dict[str, RunKind] = {"fit": "fit", "evaluate": "evaluate", "predict": "predict"}
# The copies that each backend holds at its peak: (of every array, and more of an array that it casts).
COPIES = {"tensorflow": (2, 1), "jax": (0, 3), "torch": (0, 2)}


@dataclass(frozen=True, kw_only=True)
class KerasCall(Call):
    backend: str
    weighted: bool = False  # has sample weights, which batches() does not carry
    legacy: bool = False  # tf_keras, which takes no PyDataset
    listed: tuple[str, ...] = ()  # which of x and y is a list of arrays
    source: str = ""  # the cell or file that made the call
    line: int = 0
    weights: Weights | None = None  # measured only after a failure

    @property
    def copy_bytes(self) -> int:
        every, cast = COPIES.get(self.backend, (0, 1))

        def peak(arrays: tuple[Array, ...]) -> int:
            return sum(array.fed_bytes * (every + cast * array.cast) for array in arrays)

        # Validation data is copied later, when one copy of the training data is left.
        kept = sum(array.fed_bytes for array in self.arrays if every or array.cast)
        return max(peak(self.arrays), kept + peak(self.validation))

    def feed_remedy(self) -> Remedy:
        text, code = super().feed_remedy().text, None
        if self.legacy:
            text += " In tf_keras, that takes a keras.utils.Sequence that slices the arrays."
        elif self.weighted:
            text += " With sample weights, that takes a keras.utils.PyDataset that slices the arrays."
        elif (code := self._through_batches()) is None:
            text += " Pass jupyter_memwatch.batches(x, y, batch_size=...) in place of the arrays."
        return Remedy(text, code)

    def step_remedies(
        self, shortage: Shortage, free: int | None, gpus: Sequence[Gpu], full: Gpu | None
    ) -> list[Remedy]:
        """List the cheapest change first."""
        keras = "import tf_keras as keras" if self.legacy else "import keras"
        batch = self.batch_size
        if batch is None and shortage.shape and len(shortage.shape) > 2:
            batch = shortage.shape[0]
        smaller = smaller_batch(batch, shortage, free) if batch else 0
        remedies = []
        if not batch:
            remedies += super().step_remedies(shortage, free, gpus, full)
        elif smaller < batch:
            text = f"Use a batch size of {smaller} rather than {batch}."
            if shortage.size and shortage.shape and shortage.shape[0] == batch:
                text += f" This tensor then takes {format_size(shortage.size * smaller / batch)}."
            remedies.append(Remedy(text, self._with_batch_size(smaller) if self.arrays else None))
        if shortage.where != "ram" and shortage.dtype not in ("float16", "bfloat16"):
            remedies.append(mixed_precision(keras))
        if self.kind == "fit" and batch and 2 * smaller <= batch and not self.legacy:
            remedies.append(accumulate(self.model, batch // smaller, smaller))
        if weights := self.weights:
            # If the model's own state nearly fills the GPU, no batch size helps, so this remedy goes first.
            state = weights.weights + weights.gradients + weights.optimizer
            too_large = full is not None and full.total is not None and state > 0.8 * full.total
            position = 0 if too_large else len(remedies)
            remedies.insert(position, smaller_model(weights, training=self.kind == "fit"))
        idle = [gpu for gpu in gpus if full and gpu is not full and is_idle(gpu)]
        if idle and self.backend == "tensorflow":
            remedies.append(mirror(keras, self.model, idle[0]))
        return remedies

    def lighter_steps(self, parts: Parts) -> list[Remedy]:
        # Up to one copy of the weights is gradients, and the optimizer may make another.
        if (least := parts.unsplit - 2 * (parts.weights or 0)) < parts.unsplit / 2:
            return []
        remedies = [mixed_precision("import tf_keras as keras" if self.legacy else "import keras")]
        if half := (self.batch_size or 0) // 2:
            saving = f"roughly {format_size(float(f'{least / 2:.1g}'))} less"  # its pool rounds each block
            smaller = Remedy(
                f"Use a batch size of {half} ({saving}).",
                self._with_batch_size(half) if self.arrays else None,
            )
            remedies[:0] = [smaller] if self.legacy else [smaller, accumulate(self.model, 2, half)]
        return remedies

    def _through_batches(self) -> str | None:
        if not (written := self._written()):
            return None
        script, statement, call = written
        # A name may stand for several arrays, which one slice would not cut.
        given = arguments_of(call)
        leaves = sum(len(leaves_of(given[name])) for name in ("x", "y") if name in given)
        if "validation_split" in given and leaves != len(self.arrays):
            return None
        changes = through_batches(script, statement, call, self.listed, unpacks=bool(self.validation))
        return excerpt(script, changes) if changes else None

    def _with_batch_size(self, size: int) -> str | None:
        if not (written := self._written()):
            return None
        script, statement, call = written
        code = {name: statement.cell.code(node) for name, node in arguments_of(call).items()}
        return excerpt(script, [with_arguments(statement, call, code | {"batch_size": str(size)})])

    def _written(self) -> tuple[Script, Statement, ast.Call] | None:
        """Find the call in its source. Under %%time there is none, so write it from the notebook's names."""
        source, line, names = self.source, self.line, [array.name or "" for array in self.arrays]
        if not source and self.model and all(names) and len(names) == (1 if self.kind == "predict" else 2):
            source, line = f"{self.model}.{self.kind}({', '.join(names)}, batch_size={self.batch_size})", 1
        script = Script([CodeCell(source)])
        lines = script.on_line(script.cells[0], line)
        found = [
            (line, call) for line in lines for call in calls_in(line.node, self.kind) if arguments_of(call)
        ]
        return (script, *found[0]) if len(found) == 1 and found[0][0].is_editable else None


def in_keras(frame: FrameType) -> bool:
    return safe.frame_module(frame).startswith(("keras.", "tf_keras."))


def run_kind(frame: FrameType) -> RunKind | None:
    """Tell which of Keras's own fit, evaluate and predict this frame is, if any."""
    kind = _KINDS.get(frame.f_code.co_name)
    return kind if kind and in_keras(frame) and safe.frame_module(frame).endswith(_TRAINERS) else None


def call_on_stack(run: FrameType, namespace: Mapping[str, Any]) -> KerasCall:
    """Describe the call that the frame `run` is serving."""
    caller = next(frame for frame in safe.frames(run) if not in_keras(frame))
    return _describe(run_kind(run) or "fit", run.f_locals, run, (caller, caller.f_lineno), namespace)


def call_in_traceback(trace: Trace, namespace: Mapping[str, Any]) -> KerasCall | None:
    """Describe the outermost call that an error passed through."""
    caller = None
    for frame, line in trace:
        if not in_keras(frame):
            caller = (frame, line)
        elif caller and (kind := run_kind(frame)):
            call = _describe(kind, frame.f_locals, frame, caller, namespace)
            return replace(call, weights=measure_weights([frame.f_locals["self"]]))
        elif caller and frame.f_code.co_name == "error_handler":
            # Keras removes its frames from a traceback, except that of the wrapper which does the removing.
            values = frame.f_locals
            code = getattr(values.get("fn"), "__code__", None)
            if code and code.co_name in _KINDS:
                arguments = dict(zip(code.co_varnames, values["args"], strict=False)) | values["kwargs"]
                call = _describe(code.co_name, arguments, frame, caller, namespace)
                return replace(call, weights=measure_weights([arguments["self"]]))
    return None


def _describe(
    kind: RunKind,
    arguments: Mapping[str, Any],
    keras_frame: FrameType,
    caller: tuple[FrameType, int],
    namespace: Mapping[str, Any],
) -> KerasCall:
    legacy = safe.frame_module(keras_frame).startswith("tf_keras")
    config = sys.modules["tf_keras.src.backend_config" if legacy else "keras.src.backend.config"]
    x, y, held_out = arguments.get("x"), arguments.get("y"), arguments.get("validation_data")
    inputs, size = arrays_in((x, y), namespace, config.floatx()), arguments.get("batch_size")
    if inputs and size is None:
        size = 32
    return KerasCall(
        kind=kind,
        backend="tensorflow" if legacy else config.backend(),
        arrays=inputs,
        validation=arrays_in(held_out, namespace, config.floatx()),
        batch_size=size if type(size) is int else None,
        model=name_of(arguments["self"], namespace),
        listed=tuple(name for name, part in (("x", x), ("y", y)) if type(part) is list),
        weighted=arguments.get("sample_weight") is not None
        or (type(held_out) in (tuple, list) and len(held_out or ()) > 2),
        legacy=legacy,
        source="".join(linecache.getlines(caller[0].f_code.co_filename)),
        line=caller[1],
    )
