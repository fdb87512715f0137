"""What slim and compare share: their options, the start of their trials, and their wording."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.report.markup import Rendered, paragraph, printable, stack, table
from jupyter_memwatch.runner.compare import Comparison
from jupyter_memwatch.runner.compare.findings import Allowed
from jupyter_memwatch.runner.scratch import scratch_folder
from jupyter_memwatch.runner.trial import Trial
from jupyter_memwatch.runner.trials import Trials
from jupyter_memwatch.text import format_size, listing

_MOST_LINES = 40


def parse_allowed(*, exact: bool, tolerance: str | None) -> Allowed:
    if tolerance is None:
        return Allowed(exact)
    if exact:
        raise Refusal("--exact allows no difference, so it can't go with --tolerance.")
    text = tolerance.strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share < 1:
        raise Refusal(f"--tolerance is a relative error below 1, such as 0.001 or 0.1%, not {text!r:.40}.")
    return Allowed(tolerance=share)


def enough_tolerance(error: float) -> str:
    """Round up to a power of ten, as people type it."""
    exponent = max(math.ceil(math.log10(error)), -15)
    return f"{10.0**exponent:.{-exponent}f}" if exponent > -7 else f"1e{exponent}"


@contextmanager
def started_trials(
    path: Path, kernel: str | None, *, unconfined: bool, for_edits: bool, what: str
) -> Iterator[Trials]:
    """Say what will run, and ask first where the system can't confine it."""
    with scratch_folder() as scratch:
        started = Trials(path, scratch, unconfined=unconfined, for_edits=for_edits, kernel=kernel)
        if not started.is_supervised:
            notice = (
                f"This system can't confine a run. Each gets a copy of {path.absolute().parent}, but what it "
                "writes by an absolute path or outside that folder, or sends, happens every time."
            )
        elif unconfined:
            notice = "Its folder stays as it is. What it sends, or writes elsewhere, happens every time."
        else:
            notice = "Every run is confined: it changes no file and reaches no network."
        print(printable(f"This runs {what}. {notice}"), file=sys.stderr, flush=True)
        if not started.is_supervised and not unconfined:
            print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin is None or sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise Refusal("Nothing was run. Answer y, or pass --unconfined.")
        yield started


def section(title: str, lines: Iterable[object]) -> Rendered | None:
    texts = list(map(str, lines))
    if len(texts) > _MOST_LINES:
        texts[_MOST_LINES:] = [f"and {len(texts) - _MOST_LINES:,} more"]
    return stack(paragraph(title), *(paragraph(text, indent="  ") for text in texts)) if texts else None


def side_by_side(*named: tuple[str, Trial]) -> Rendered:
    header = ("Notebook", "Peak", "Kernel alone", "Run time", "Outcome")
    return table(header, [_row(*pair) for pair in named], left=("Notebook", "Outcome"))


def _row(name: str, trial: Trial) -> list[str]:
    peak = f"{'over ' if trial.ran_out else ''}{format_size(trial.peak)}"
    kernel = format_size(trial.kernel_peak) if trial.peak > 1.02 * trial.kernel_peak else ""
    ending = "died" if trial.history.status == "dead" else "ran out of memory" if trial.ran_out else "failed"
    outcome = f"{ending} in cell {trial.finished + 1}" if trial.failure else "finished"
    outcome += ", with overflow" * trial.had_overflow
    return [name, peak, kernel, f"{trial.seconds:.1f} s", outcome]


def what_was_compared(comparison: Comparison, allowed: Allowed) -> Rendered:
    def count(noun: str, *kinds: str) -> str:
        number = sum(subject.kind in kinds for subject in comparison.same)
        return f"{number:,} {noun}{'s' * (number != 1)}" if number else ""

    counts = [count("output", "output", "stderr")]
    counts += [count(kind, kind) for kind in ("picture", "file", "variable")]
    strictness = "bit for bit" if allowed.exact else "data up to float32's rounding"
    if allowed.tolerance:
        strictness = f"numbers within {allowed.tolerance:g}"
    same = f"The same ({strictness}): {listing(list(filter(None, counts)), most=4)}." if any(counts) else None
    changed = {"No longer there": comparison.deleted, "New": comparison.added}
    return stack(
        paragraph(same or "Nothing else was there to compare."),
        *(paragraph(f"{how} at the end: {listing(names, 20)}.") for how, names in changed.items() if names),
        section("Not compared, and so no proof:", comparison.gaps),
    )
