"""Threads for scikit-learn's `n_jobs`, where each worker process would load the libraries and data again."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memwatch.mistakes.base import Edit, Effect, Safety, adding_beside, lines_before
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.peaks.steps import LARGE


def propose(evidence: Evidence) -> Iterator[Edit]:
    script = evidence.script
    if not script.mentions(r"\bn_jobs\b") or not script.mentions(r"\b(sklearn|joblib)\b"):
        return
    if script.mentions(r"parallel_(config|backend)"):  # the author has chosen
        return
    earlier = 0
    for visit in evidence.visits:
        statement, added = visit.statements[0], visit.step.workers - earlier
        earlier = visit.step.workers
        if added < 8 * LARGE or not statement.cell.is_editable or not statement.starts_line:
            continue
        joblib = evidence.imports.alias("joblib", statement)
        lines = [] if joblib else ["import joblib"]
        lines.append(f'{joblib or "joblib"}.parallel_config("threading")  # for n_jobs, from here on')
        yield Edit(
            kind="threads",
            summary="Run n_jobs in threads, which share the kernel's memory",
            safety=Safety.UNSURE,  # threads also share numpy's global random state
            at=statement,
            replacements=[lines_before(statement, *lines)],
            effect=Effect(no_workers_from=visit.index),
            needs=adding_beside(statement),
            may_slow=True,
        )
        return
