"""Every mistake that we know. Each detects, words and edits in one file, and carries its own tests."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from jupyter_memwatch.mistakes.base import Diagnosis, Safety, Suggestion
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.mistakes.example import Example
from jupyter_memwatch.mistakes.general import (
    all_pairs,
    broadcast,
    float64,
    in_place,
    kept_items,
    pinned_slice,
    second_copy,
    shown_result,
    unused,
)
from jupyter_memwatch.mistakes.libraries import (
    keras_copy,
    keras_predict,
    pandas_columns,
    pandas_dummies,
    pandas_groupby,
    pandas_merge,
    pandas_pivot,
    pandas_values,
    polars_eager,
    scipy_dense,
    sklearn_one_hot,
    sklearn_split,
    sklearn_workers,
    torch_graphs,
    transformers_logits,
    xarray_chunks,
)
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.source.script import Statement


class Mistake(Protocol):
    """A module in general/ or libraries/."""

    @property
    def EXAMPLES(self) -> Sequence[Example]: ...

    def check(self, site: Site) -> Iterable[Diagnosis]: ...


# Where two are as much to blame, a card leads with the earlier, so the more specific come first.
MISTAKES: list[Mistake] = [
    *(xarray_chunks, transformers_logits, torch_graphs, keras_predict, keras_copy, polars_eager),
    *(sklearn_one_hot, sklearn_split, sklearn_workers, scipy_dense),
    *(pandas_merge, pandas_dummies, pandas_pivot, pandas_groupby, pandas_columns, pandas_values),
    *(all_pairs, broadcast, second_copy, kept_items, unused, shown_result, pinned_slice, in_place, float64),
]


def diagnose(evidence: Evidence, statement: Statement, namespace: Mapping[str, Any]) -> list[Diagnosis]:
    site = Site(evidence, statement, namespace)
    return [diagnosis for mistake in MISTAKES for diagnosis in mistake.check(site)]


def propose(evidence: Evidence) -> list[Suggestion]:
    """Return the whole notebook's suggestions that need no judgement. The forecast decides which help."""
    found = (
        one for statement in evidence.script.statements.values() for one in diagnose(evidence, statement, {})
    )
    suggestions = (one for diagnosis in found for one in diagnosis.suggestions)
    return list(dict.fromkeys(one for one in suggestions if one.safety < Safety.JUDGEMENT))
