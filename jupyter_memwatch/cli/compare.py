"""`jupyter memwatch compare`: run two notebooks from the same files and seeds, and say what differs."""

from __future__ import annotations

import sys
from pathlib import Path

from jupyter_memwatch.cli import compare_report
from jupyter_memwatch.cli.notebooks import read_notebook
from jupyter_memwatch.cli.proving import (
    enough_tolerance,
    parse_allowed,
    section,
    side_by_side,
    started_trials,
    what_was_compared,
)
from jupyter_memwatch.cli.run import FAILED
from jupyter_memwatch.report import files
from jupyter_memwatch.report.markup import Rendered, paragraph, printable, stack
from jupyter_memwatch.runner.compare import LAST_DIGITS, Comparison
from jupyter_memwatch.runner.compare import compare as compare_trials
from jupyter_memwatch.runner.compare.findings import Allowed
from jupyter_memwatch.runner.trial import Trial
from jupyter_memwatch.text import format_size

DIFFERENT = 4


def compare(
    first: Path,
    second: Path,
    *,
    report: Path | None,
    exact: bool,
    tolerance: str | None,
    unconfined: bool,
    kernel: str | None,
) -> int:
    allowed = parse_allowed(exact=exact, tolerance=tolerance)
    read = [read_notebook(first, kernel), read_notebook(second, kernel)]
    paths, notebooks = [path for path, _ in read], [notebook for _, notebook in read]
    report = report and files.check_destination(report, *paths)
    names = [path.name for path in paths] if paths[0].name != paths[1].name else list(map(str, paths))
    what = f"both notebooks from the folder of {names[0]}, and that one again if they differ"
    with started_trials(paths[0], kernel, unconfined=unconfined, for_edits=False, what=what) as trials:
        before = trials.run(notebooks[0], f"Before, {names[0]}")
        before = trials.rerun_with_overflow(notebooks[0], before, f"{names[0]} again, with overflow")
        after = trials.run(notebooks[1], f"After, {names[1]}", like=before)
        after = trials.rerun_with_overflow(notebooks[1], after, f"{names[1]} again, with overflow", before)
        comparison = compare_trials(before, after, None, allowed)
        if comparison.differences and not (before.failure or after.failure):
            purpose = f"{names[0]} again, to see what differs anyway"
            control = trials.run(notebooks[0], purpose, like=before, with_overflow=before.had_overflow)
            comparison = compare_trials(before, after, control, allowed)
    named = (names[0], before), (names[1], after)
    summary = stack(side_by_side(*named), _saving(before, after), gap="\n\n")
    differences = section("Differences:", comparison.differences)
    details = stack(differences, what_was_compared(comparison, allowed), gap="\n\n")
    verdict = _verdict(before, after, comparison, allowed)
    print(stack(summary, details, paragraph(verdict), gap="\n\n").text)
    if report:
        if files.is_json(report):
            text = compare_report.as_json(named, comparison)
        else:
            text = compare_report.as_page(named, verdict, summary, details)
        files.write(report, text.encode(), paths)
        print(printable(f"\nWrote {report}"))
    for name, trial in named:
        if trial.failure:
            print(printable(f"{name}: {trial.failure}"), file=sys.stderr)
    if before.failure or after.failure:
        return FAILED
    return DIFFERENT if comparison.differences else 0


def _saving(before: Trial, after: Trial) -> Rendered | None:
    if before.failure or after.failure:
        return None
    change = abs(after.peak - before.peak)
    direction = "lower" if after.peak <= before.peak else "higher"
    return paragraph(f"The peak is {format_size(change)} {direction} ({change / max(before.peak, 1):.0%}).")


def _verdict(before: Trial, after: Trial, comparison: Comparison, allowed: Allowed) -> str:
    if before.failure or after.failure:
        return "A notebook didn't finish, so only the outputs before that point were compared."
    if not comparison.differences:
        return f"The results are the same{', as far as they could be compared' * bool(comparison.gaps)}."
    if 0 < comparison.error <= LAST_DIGITS and not allowed.exact:
        return f"The results differ. --tolerance {enough_tolerance(comparison.error)} would accept that."
    return "The results differ."
