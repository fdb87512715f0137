"""A groupby that lists every combination of its categories."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator

from jupyter_memwatch.mistakes.base import Blame, Diagnosis
from jupyter_memwatch.mistakes.example import Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.source.names import keyword

EXAMPLES = [
    Example("n = df.groupby(keys, observed=False).size()", "(keys, observed=True)", "pandas.GroupBy.size"),
    Example("n = df.groupby(keys, observed=True).size()", None, "pandas.GroupBy.size"),
]


def check(site: Site) -> Iterator[Diagnosis]:
    if not (call := site.call("pandas", "groupby")) or not site.is_blowup:
        return
    observed, version = keyword(call, "observed"), getattr(sys.modules.get("pandas"), "__version__", "")
    if ast.unparse(observed) == "False" if observed else version.startswith(("1.", "2.")):
        cause = "Categorical keys get a row for every combination, even those that never occur"
        suggestion = site.suggest("Keep only those that do", *site.set_keywords(call, observed="True"))
        yield Diagnosis(f"{cause}: {site.against_inputs()}.", [suggestion], Blame.WASTE, kind="blowup")
