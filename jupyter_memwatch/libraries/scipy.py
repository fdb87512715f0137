"""scipy's sparse matrices, which only hold numpy arrays."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Adapter, Form, Role
from jupyter_memwatch.libraries.base import Library
from jupyter_memwatch.libraries.sites import Diagnosis, Site, argument, receiver
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.text import format_size


class Sparse(Adapter):
    role = Role.RECORD
    is_whole = True

    def form(self, obj: Any) -> Form | None:
        shape = safe.attribute(obj, "_shape")
        is_plain = type(shape) is tuple and all(type(length) is int for length in shape)
        return Form("", shape) if is_plain else None

    def float32_code(self, obj: Any, name: str, kept: Sequence[str] = ()) -> str:
        return f'{name} = {name}.astype("float32")'


class Scipy(Library):
    name = "scipy"
    adapters = dict.fromkeys(("scipy._spbase", "scipy.spmatrix"), Sparse())

    def diagnose(self, site: Site) -> Diagnosis | None:
        call = site.call("scipy", "toarray", "todense")
        if call and (matrix := receiver(call)):
            stored = (
                f", which takes {format_size(site.inputs)} as it is" if 0 < site.inputs < site.size else ""
            )
            text = "Keep it sparse. Most of scikit-learn, XGBoost and LightGBM take it so:"
            return Diagnosis(
                kind="sparse",
                cause=(
                    f"It writes out every zero of a sparse matrix{stored}, "
                    f"and so takes {format_size(site.size)}."
                ),
                remedies=[Remedy(text, site.edited({call: site.code(matrix)}))],
            )
        return pairwise_diagnosis(
            site, site.call("scipy", "cdist", "pdist", "distance_matrix"), metric="euclidean"
        )


def pairwise_diagnosis(site: Site, call: ast.Call | None, *, metric: str | None) -> Diagnosis | None:
    """For a function that compares every row with every other. `metric` is its default, if it has one."""
    if call is None or not call.args or not site.is_blowup:
        return None
    rows, given = site.code(call.args[0]), argument(call, 2, "metric")
    has_others = len(call.args) > 1 and not isinstance(call.args[1], ast.Constant)
    others = site.code(call.args[1]) if has_others else rows
    remedies = [
        Remedy(f"Or compare a few rows at a time, such as {rows}[:250], and keep only what you need of each.")
    ]
    if given or metric:
        search = (
            "with sklearn.config_context(working_memory=16):  # MB at a time\n"
            "    search = NearestNeighbors(n_neighbors=6, "
            f"metric={site.code(given) if given else repr(metric)}).fit({others})\n"
            f"    distances, neighbours = search.kneighbors({rows})"
        )
        code = site.edited(
            {site.statement: search}, imports="import sklearn\nfrom sklearn.neighbors import NearestNeighbors"
        )
        remedies.insert(0, Remedy("If you need only each row's nearest neighbours, ask for those:", code))
    cause = (
        f"It compares every row of {rows} with every row of {others}, and keeps all the pairs: "
        f"{site.against_inputs()}."
    )
    return Diagnosis(kind="blowup", cause=cause, remedies=remedies)
