"""One-hot encoding into a dense array."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memwatch.mistakes.base import Blame, Diagnosis
from jupyter_memwatch.mistakes.example import Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.source.names import calls_in, keyword

_ENCODES = "sklearn.pipeline.Pipeline.fit sklearn.preprocessing.OneHotEncoder.transform"
EXAMPLES = [
    Example(
        "hot = OneHotEncoder(sparse_output=False)\nH = hot.fit_transform(df)", "sparse_output=True", _ENCODES
    ),
    Example("H = pipeline.fit_transform(df)", "", _ENCODES),
]


def check(site: Site) -> Iterator[Diagnosis]:
    if any(".OneHotEncoder." in name for name in site.calls) and site.is_blowup:
        encoders = (call for node in site.statement.cell.body for call in calls_in(node, "OneHotEncoder"))
        values = filter(None, (keyword(call, "sparse_output") for call in encoders))
        changes = [site.replace(value, "True") for value in values]
        cause = f"One-hot encoding makes a column for each value, nearly all zeros: {site.against_inputs()}."
        suggestion = site.suggest("Give the encoder sparse_output=True", *changes)
        yield Diagnosis(cause, [suggestion], Blame.WASTE, kind="sparse")
