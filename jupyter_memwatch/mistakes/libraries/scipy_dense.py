"""A sparse matrix that is made dense."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memwatch.mistakes.base import Blame, Diagnosis
from jupyter_memwatch.mistakes.example import Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.source.names import calls_in, receiver
from jupyter_memwatch.source.replace import as_operand
from jupyter_memwatch.text import format_size

EXAMPLES = [
    Example("E = M.toarray()", "E = M", "scipy.sparse.csr_matrix.toarray"),
    Example("model.fit(M.todense(), y)", "model.fit(M, y)", "scipy.sparse.csr_matrix.todense"),
    Example("E = (A\n  @ B).toarray()", "E = (A\n  @ B)", "scipy.sparse.csr_matrix.toarray"),
    Example("E = M.toarray() + 1", "", "scipy.sparse.csr_matrix.toarray"),  # M + 1 would raise
    Example("E = M.toarray()", None, "cupy.ndarray.toarray"),
]


def check(site: Site) -> Iterator[Diagnosis]:
    call = site.call("scipy", "toarray", "todense")
    if call and (matrix := receiver(call)):
        stored = f", which takes {format_size(site.inputs)} as it is" if 0 < site.inputs < site.size else ""
        cause = f"It writes out every zero of a sparse matrix{stored}, and so takes {format_size(site.size)}."
        # Arithmetic and most functions treat a sparse matrix differently, or refuse it.
        fed = [one.args[0] for one in calls_in(site.node, "fit", "predict", "predict_proba") if one.args]
        is_passed_on = call in (getattr(site.node, "value", None), *fed)
        changes = [site.replace(call, as_operand(site.statement, matrix))] if is_passed_on else []
        text = "Keep it sparse, as most of scikit-learn, XGBoost and LightGBM take it"
        yield Diagnosis(cause, [site.suggest(text, *changes)], Blame.WASTE, kind="sparse")
