"""`n_jobs` in worker processes, each of which loads the libraries and the data again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from jupyter_memwatch.mistakes.base import Diagnosis, Effect, Safety, Suggestion, adding_beside
from jupyter_memwatch.mistakes.evidence import Evidence, PlacedStep
from jupyter_memwatch.mistakes.example import Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.peaks.steps import LARGE
from jupyter_memwatch.text import format_size

_SEARCH = "import sklearn\nGridSearchCV(model, grid, n_jobs=4).fit(X, y)  # workers"
EXAMPLES = [
    Example(_SEARCH, 'import joblib\njoblib.parallel_config("threading")'),
    Example(f"joblib.parallel_config('loky')\n{_SEARCH}", None),  # the author has chosen
]


def check(site: Site) -> Iterator[Diagnosis]:
    placed = _first_with_workers(site.evidence)
    if placed and placed.statements[0] is site.statement:
        joblib = site.evidence.imports.alias("joblib", site.statement)
        lines = [] if joblib else ["import joblib"]
        lines.append(f'{joblib or "joblib"}.parallel_config("threading")  # for n_jobs, from here on')
        text = "Run n_jobs in threads, which share the kernel's memory"
        effect, change = Effect(no_workers_from=placed.index), site.add_above(*lines)
        # Threads also share numpy's global random state.
        edit = Suggestion(text, site.statement, [change], Safety.UNSURE, kind="threads", effect=effect)
        suggestion = replace(edit, needs=adding_beside(site.statement), may_slow=True)
        yield Diagnosis(f"Worker processes took {format_size(placed.step.workers)}.", [suggestion])


@lru_cache(maxsize=1)
def _first_with_workers(evidence: Evidence) -> PlacedStep | None:
    mentions, earlier = evidence.script.mentions, 0
    uses_joblib = mentions(r"\bn_jobs\b") and mentions(r"\b(sklearn|joblib)\b")
    for placed in evidence.steps if uses_joblib and not mentions(r"parallel_(config|backend)") else ():
        statement, added, earlier = placed.statements[0], placed.step.workers - earlier, placed.step.workers
        if added >= 8 * LARGE and statement.cell.is_editable and statement.starts_line:
            return placed
    return None
