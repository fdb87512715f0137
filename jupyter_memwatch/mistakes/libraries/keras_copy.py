"""Arrays that are passed to Keras whole, which then copies them before the first batch."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace

from jupyter_memwatch.libraries.keras.calls import COPIES
from jupyter_memwatch.libraries.keras.feeding import arguments_of, through_batches
from jupyter_memwatch.mistakes.base import Diagnosis, Effect, Safety, rewrite
from jupyter_memwatch.mistakes.evidence import PlacedStep
from jupyter_memwatch.mistakes.example import FLOATS, Example, large
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.model import FLOAT64, Value
from jupyter_memwatch.peaks.steps import ARRAY, FRAME, LARGE
from jupyter_memwatch.source.liveness import root_name
from jupyter_memwatch.source.names import called_name

_FITS, _ON_JAX = "keras.Model.fit", "keras.Model.fit keras.src.backend.jax.trainer.JAXTrainer.fit"
EXAMPLES = [
    Example(
        "net.fit(X, y, 64)", 'batches(X, y, batch_size=64, shuffle="keras"), shuffle=False)', _FITS, X=FLOATS
    ),
    Example(
        "net.fit(X, y, validation_split=0.2)",
        "validation_data=batches(X[n_fit:], y[n_fit:])",
        _FITS,
        X=FLOATS,
    ),
    Example("net.fit(X, y, sample_weight=w)", None, _FITS, X=FLOATS),
    Example("net.fit(X, y)", None, _ON_JAX, X=large(ARRAY, dtype="float32")),  # JAX copies only to cast
]


def check(site: Site) -> Iterator[Diagnosis]:
    line = site.statement
    for call in site.parts_at_peak():
        if not isinstance(call, ast.Call) or (data := arguments_of(call).get("x")) is None:
            continue
        sizes = [(placed, _copied(call, data, placed, values)) for placed, values in site.peaks]
        cuts = {(ran.index, "batches"): ran.rise if ran.step.ran_out else size for ran, size in sizes if size}
        if cuts and (changes := through_batches(site.evidence.script, line, call)):
            text = f"Give {site.code(data)} to {called_name(call)}() a batch at a time"
            edit = rewrite(line, "batches", text, Safety.UNSURE, Effect(cuts=cuts), *changes)
            yield Diagnosis("Keras copies its input before the first batch.", [replace(edit, may_slow=True)])


def _copied(call: ast.Call, node: ast.expr, placed: PlacedStep, values: Mapping[str, Value]) -> float:
    """Return what Keras copies at this call, or 0 if it is no such call."""
    model, data = values.get(root_name(call.func)), values.get(getattr(node, "id", ""))
    is_keras = placed.step.call.startswith("keras") or (model and model.type.startswith("keras."))
    if not is_keras or data is None or data.type not in (ARRAY, FRAME) or data.visible < LARGE:
        return 0
    inside = " ".join(placed.step.peak_at.library_calls) if placed.step.peak_at else ""
    every, cast = COPIES[next((name for name in COPIES if f".backend.{name}." in inside), "tensorflow")]
    return data.visible / 2 * (every + cast) if data.dtype == FLOAT64 else data.visible * every
