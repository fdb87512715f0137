"""A function that compares every row with every other, and keeps all the pairs."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jupyter_memwatch.mistakes.base import Blame, Diagnosis
from jupyter_memwatch.mistakes.example import Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.source.names import argument, called_name, uses

EXAMPLES = [
    Example(
        "D = cdist(P, Q, 'cosine')", "D = (cdist(P[i : i + 250], Q, 'cosine') for i in", "scipy.spatial.cdist"
    ),
    Example("S = rbf_kernel(P)", "rbf_kernel(P[i : i + 250], Y=P) for", "sklearn.metrics.rbf_kernel"),
    Example("top = cdist(P, P).max()", "", "scipy.spatial.cdist"),
]

_DISTANCES = ("cosine_distances", "euclidean_distances", "manhattan_distances", "pairwise_distances")
_SKLEARNS = (*_DISTANCES, "cosine_similarity", "linear_kernel", "rbf_kernel", "pairwise_kernels")


def check(site: Site) -> Iterator[Diagnosis]:
    call = site.call("sklearn", *_SKLEARNS) or site.call("scipy", "cdist", "pdist", "distance_matrix")
    if call is None or not call.args or not site.is_blowup:
        return
    rows, second = call.args[0], None if called_name(call) == "pdist" else argument(call, 1, "Y", "XB", "y")
    changes = []
    is_assigned = site.assignment and site.assignment[1] is call and called_name(call) != "pdist"
    if is_assigned and isinstance(rows, ast.Name) and "i" not in uses(call).now:
        whole = site.call_with(call, site.code(call.func), *([] if second else [f"Y={rows.id}"]))
        block = whole.replace(f"({rows.id}", f"({rows.id}[i : i + 250]", 1)
        changes = [site.replace(call, f"({block} for i in range(0, {rows.id}.shape[0], 250))")]
    compared = f"every row of {site.code(rows)} with every row of {site.code(second or rows)}"
    cause = f"It compares {compared}, and keeps all the pairs: {site.against_inputs()}."
    blocks = site.suggest("Loop over blocks of rows, and keep only what you need of each", *changes)
    nearest = site.suggest("If you need only each row's nearest rows, use scikit-learn's NearestNeighbors")
    yield Diagnosis(cause, [blocks, nearest], Blame.WASTE, kind="blowup")
