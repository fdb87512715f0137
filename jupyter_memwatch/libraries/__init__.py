"""One module a library: its sizes, casts, errors and training hooks. Classes are matched by name."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Mapping
from functools import partial
from pkgutil import resolve_name
from typing import Any

from jupyter_memwatch.clusters.pins import NO_CLUSTERS, ClusterFacts
from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import OBJECT, RECORD, Adapter, Role
from jupyter_memwatch.libraries.base import Failure, Library
from jupyter_memwatch.libraries.errors import ErrorForm, Shortage, find_shortage
from jupyter_memwatch.libraries.python import Container
from jupyter_memwatch.training.calls import Call
from jupyter_memwatch.training.log import Trace

# An error's text is tried against the forms in this order: TensorFlow can wrap numpy's words.
_NAMES = """
    python:Python numpy:Numpy pandas:Pandas scipy:Scipy arrow:Arrow polars:Polars
    tensorflow:TensorFlow keras:Keras torch:Torch lightning:Lightning transformers:Transformers
    cupy:CuPy jax:Jax sklearn:ScikitLearn boosters:XGBoost boosters:LightGBM
    pil:Pillow xarray:Xarray anndata:Anndata dask:Dask ray:Ray"""
LIBRARIES: list[Library] = [resolve_name(f"{__name__}.{name}")() for name in _NAMES.split()]

_PLAIN_PACKAGES = ("abc", "collections", "typing")
_by_class: dict[int, tuple[Adapter, object]] = {}


def adapter_for(cls: type) -> Adapter:
    """Remember each class by its id for as long as it lives, since hashing it may run the user's code."""
    if (known := _by_class.get(id(cls))) is None:
        known = _by_class[id(cls)] = _match(cls), weakref.ref(cls, partial(_by_class.pop, id(cls)))
    return known[0]


def _match(cls: type) -> Adapter:
    adapters = {name: adapter for library in LIBRARIES for name, adapter in library.adapters.items()}
    plain_bases = {name for library in LIBRARIES for name in library.plain_bases}
    names = [(base, f"{safe.package_of(base)}.{safe.class_name(base)}") for base in safe.bases(cls)]
    adapter = next((adapters[name] for _, name in names if name in adapters), None)
    if adapter is not None and adapter.role is not Role.CONTAINER:
        return adapter
    # A fix may rebind what an object holds only if no base class can have a use of its own for it.
    is_plain = all(
        name in plain_bases or name.partition(".")[0] in _PLAIN_PACKAGES or safe.is_users_class(base)
        for base, name in names
    )
    if is_plain:
        return adapter or RECORD
    matched = next(filter(None, (library.match(cls) for library in LIBRARIES)), OBJECT)
    return type(adapter)(adapter.builtin, matched.role) if isinstance(adapter, Container) else matched


def shortage_in(error: BaseException) -> Shortage | None:
    """The failed allocation that `error` is, or was raised from. None if it was on a cluster's worker."""
    return None if worker_failure(error, NO_CLUSTERS) else find_shortage(error, error_forms())


def worker_failure(error: BaseException, facts: ClusterFacts) -> Failure | None:
    shortage = find_shortage(error, error_forms())
    return next(filter(None, (library.failure(error, shortage, facts) for library in LIBRARIES)), None)


def call_in(trace: Trace, namespace: Mapping[str, Any]) -> Call | None:
    return next(filter(None, (library.call_in(trace, namespace) for library in LIBRARIES)), None)


def is_unsafe_to_walk() -> bool:
    """Whether some thread is inside one of the `unsafe_calls`, which may have called back into Python."""
    calls = {tuple(call.rsplit(".", 1)) for library in LIBRARIES for call in library.unsafe_calls}
    # No variable may keep these frames: ours is among them, so that would make a cycle.
    return any(module in sys.modules for module, _ in calls) and any(
        (safe.frame_module(frame), frame.f_code.co_name) in calls
        for top in sys._current_frames().values()
        for frame in safe.frames(top)
    )


def error_forms() -> list[tuple[str, ErrorForm]]:
    return [(library.name, form) for library in LIBRARIES for form in library.error_forms]


def float32_notes() -> list[str]:
    return [note for library in LIBRARIES if (note := library.float32_note())]
