"""`jupyter memwatch slim`: check the arguments, search for edits, and write the copy."""

from __future__ import annotations

import sys
from functools import partial
from pathlib import Path

from jupyter_memwatch.cli.budgets import OVER_BUDGET, budget_verdict, parse_budget
from jupyter_memwatch.cli.notebooks import edited, output_suffixes, read_notebook
from jupyter_memwatch.cli.proving import parse_allowed, started_trials
from jupyter_memwatch.cli.run import FAILED, offer_overflow
from jupyter_memwatch.cli.slim_report import describe
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.report import files
from jupyter_memwatch.report.markup import printable
from jupyter_memwatch.runner.trials import code_cells
from jupyter_memwatch.slim.search import Search
from jupyter_memwatch.text import format_size, overflow_command


def slim(
    path: Path,
    output: Path,
    budget: str | None,
    runs: int,
    exact: bool,
    tolerance: str | None,
    unconfined: bool,
    kernel: str | None,
) -> int:
    allowed, most_bytes = parse_allowed(exact=exact, tolerance=tolerance), parse_budget(budget)
    if runs < 2:
        raise Refusal("--runs must be 2 or more: one run as written, and one to prove the edits.")
    path, notebook = read_notebook(path, kernel)
    as_saved = path.read_bytes()
    output = files.check_destination(output, path, suffixes=output_suffixes(path))
    what = f"{path.name} up to {runs} times"
    with started_trials(path, kernel, unconfined=unconfined, for_edits=True, what=what) as trials:
        rescue = partial(trials.rerun_with_overflow, notebook)
        search = Search(
            partial(trials.run, notebook), allowed, max_runs=runs, budget=most_bytes, rescue=rescue
        )
        result = search.slim([cell.source for cell in code_cells(notebook)])
    best = result.unaided or result.best.trial
    if (failure := result.original.failure) and not result.original.ran_out:
        print(f"\n{printable(failure)}\nFix that first. Nothing was written.", file=sys.stderr)
        return FAILED
    print(describe(result, allowed).text)
    sources = best.sources if result.best.edits else result.original.sources
    files.write(output, edited(path, as_saved, notebook, sources, output), [path])
    print(printable(f"\nWrote {output}{'' if result.best.edits else ', unchanged'}."))
    if best.failure or best.had_overflow:
        cause = best.failure or "It runs out of memory, as it did."
        print(printable(f"It still doesn't finish. {cause}"), file=sys.stderr)
        if result.original.had_overflow:
            offer_overflow(overflow_command(str(output)), "This finishes it")
        return FAILED
    if most_bytes is None:
        if not result.best.edits:
            offer_overflow(
                overflow_command(str(path)), "If it needs more RAM than there is, this runs it as it is"
            )
        return 0
    peak = best.kernel_peak
    print(f"The kernel's peak is {format_size(peak)}{budget_verdict(peak, most_bytes, 'budget')}.")
    if peak <= most_bytes:
        return 0
    size = str(budget).replace(" ", "")
    offer_overflow(f"{overflow_command(str(output))} --budget {size}", "This holds its RAM down")
    return OVER_BUDGET
