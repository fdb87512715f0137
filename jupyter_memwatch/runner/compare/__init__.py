"""Compares all that two trials showed and left: outputs, pictures, files and variables."""

from __future__ import annotations

import io
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Literal

from jupyter_memwatch import privacy
from jupyter_memwatch.runner.clocks import TIME_WORDS
from jupyter_memwatch.runner.compare.files import FileComparer, Version
from jupyter_memwatch.runner.compare.findings import Allowed, Doubt, Finding, Mismatch
from jupyter_memwatch.runner.compare.text import compare_lines
from jupyter_memwatch.runner.compare.values import NO_CONTROL, Values
from jupyter_memwatch.runner.trial import Trial, Written
from jupyter_memwatch.runner.values import Store

Kind = Literal["output", "stderr", "picture", "file", "variable"]

LAST_DIGITS = 0.01  # a larger relative error is no matter of rounding, and is not measured further


@dataclass(frozen=True)
class Subject:
    kind: Kind
    name: str = ""  # of a file or a variable
    cell: int | None = None  # that showed or wrote it

    def title(self, where: str = "") -> str:
        cell = f"cell {(self.cell or 0) + 1}"
        titles = {"output": f"The output of {cell}", "stderr": f"stderr in {cell}", "variable": self.name}
        titles |= {"picture": f"A picture in {cell}", "file": f"The file {self.name}"}
        pixel = ", pixel " if self.kind == "picture" and where[:1] == "[" else ""
        return privacy.hide(titles[self.kind]) + pixel + privacy.hide(where)


@dataclass(frozen=True)
class Difference:
    subject: Subject
    first: Mismatch
    worst: Mismatch

    @property
    def error(self) -> float:
        """Return the tolerance that would accept all of it."""
        return self.worst.error if self.worst.error <= LAST_DIGITS else math.inf

    def told_by(self, mismatch: Mismatch) -> str:
        before, after = map(privacy.hide_users_text, (mismatch.before, mismatch.after))
        return f"{self.subject.title(mismatch.where)} changed: {before} → {after}"

    def __str__(self) -> str:
        return self.told_by(self.first)


@dataclass(frozen=True)
class Gap:
    """Something that could not be compared."""

    subject: Subject
    doubt: Doubt

    def __str__(self) -> str:
        return f"{self.subject.title(self.doubt.where)} {self.doubt.reason}"


@dataclass
class Comparison:
    differences: list[Difference] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    same: list[Subject] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)  # variables that only the first version ends with
    added: list[str] = field(default_factory=list)

    @property
    def error(self) -> float:
        return max((one.error for one in self.differences), default=0)

    def add(self, subject: Subject, findings: Iterable[Finding]) -> None:
        first: Mismatch | None = None
        worst, doubt = first, None
        try:
            for finding in findings:
                if isinstance(finding, Doubt):
                    doubt = doubt or finding
                    continue
                first = first or finding
                worst = worst if worst and worst.error >= finding.error else finding
                if worst.error > LAST_DIGITS:
                    break
        except (FileNotFoundError, RecursionError):  # its hash differs, and the disk had no room for more
            worst = Mismatch("", "one value", "another")
        if worst:
            self.differences.append(Difference(subject, first or worst, worst))
        elif doubt:
            self.gaps.append(Gap(subject, doubt))
        else:
            self.same.append(subject)


def compare(before: Trial, after: Trial, control: Trial | None, allowed: Allowed) -> Comparison:
    """Compare two trials. What differs between `before` and `control`, its repeat, proves nothing.

    If either stopped early, only the outputs of the cells that both finished are compared.
    """
    trials = [before, after, *([control] if control and control.finished >= before.finished else [])]
    folders = [folder for trial in trials if trial.store for folder in trial.store.folders]
    comparison = Comparison()
    with TemporaryDirectory(dir=folders[0] if folders else None) as own:
        store = Store(Path(own), folders)
        _compare_outputs(comparison, trials, FileComparer(store, Allowed()), allowed)
        if not before.failure and not after.failure:
            _compare_files(comparison, trials, FileComparer(store, allowed))
            _compare_variables(comparison, trials, store, allowed)
    return comparison


def _compare_outputs(result: Comparison, trials: list[Trial], files: FileComparer, allowed: Allowed) -> None:
    end = min((trial.finished for trial in trials if trial.failure), default=None)
    before, after, *control = (one.outputs if end is None else one.outputs.before(end) for one in trials)
    found: dict[Subject, list[Finding]] = {}
    for part in ("shown", "second_forms", "stderr"):
        kind: Kind = "stderr" if part == "stderr" else "output"
        old, new, *again = (getattr(outputs, part) for outputs in (before, after, *control))
        for cell in dict.fromkeys(line.cell for line in old):
            found.setdefault(Subject(kind, cell=cell), [])
        for finding in compare_lines(old, new, again[0] if again else None, allowed):
            # Beside a steady plain text, what varies in the HTML is an id or a timing.
            if not (part == "second_forms" and isinstance(finding, Doubt)):
                found.setdefault(Subject(kind, cell=finding.cell), []).append(finding)
    for subject, findings in found.items():
        result.add(subject, findings)
    for pictures in zip_longest(before.pictures, after.pictures, *(one.pictures for one in control)):
        if not any(pictures[:2]):
            continue
        subject = Subject("picture", cell=(pictures[0] or pictures[1])[0])
        if all(pictures[:2]):
            versions = (Version(partial(io.BytesIO, picture[1])) for picture in pictures if picture)
            result.add(subject, files.compare("picture.png", *versions))
        else:
            states = ("shown" if one else "nothing" for one in pictures[:2])
            result.add(subject, [Mismatch.between("", states)])


def _compare_files(comparison: Comparison, trials: list[Trial], files: FileComparer) -> None:
    for name, written in _paired(trials):
        first = next(one for one in written if one)
        if first.is_cache and not all(written[:2]):
            continue
        # A file that a version left alone is still the user's.
        paths = [one.content if one else first.original for one in written]
        paths = [path if path and (path.is_symlink() or path.is_file()) else None for path in paths]
        findings = _compare_file(name, paths, trials, first.cell, files)
        comparison.add(Subject("file", name, first.cell), findings)


def _paired(trials: list[Trial]) -> Iterator[tuple[str, list[Written | None]]]:
    """Match files by name. Those that get a new name in each run, such as by the time, go in order."""
    everywhere = set.intersection(*(set(trial.files) for trial in trials))
    names = {name for trial in trials[:2] for name in trial.files}
    if len(trials) == 3:
        repeated = trials[0].files.keys() & trials[2].files.keys() | everywhere
        renamed = [
            sorted(name for name in trial.files.keys() - repeated if not trial.files[name].is_cache)
            for trial in trials
        ]
        if len(set(map(len, renamed))) == 1:
            for row in zip(*renamed, strict=True):
                yield row[0], [trial.files[name] for trial, name in zip(trials, row, strict=True)]
                names -= set(row)
    for name in sorted(names):
        yield name, [trial.files.get(name) for trial in trials]


def _compare_file(
    name: str, paths: Sequence[Path | None], trials: list[Trial], cell: int | None, files: FileComparer
) -> Iterator[Finding]:
    states = [
        f"a link to {path.readlink()}" if path and path.is_symlink() else "a file" if path else "no file"
        for path in paths
    ]
    if states[0] != states[1]:
        yield Doubt("") if states[2:] and states[2] != states[0] else Mismatch("", states[0], states[1])
    elif states[0] == "a file":
        versions = (
            Version(partial(_open, path), partial(trial.clocks.masked, cell=cell), path)
            for path, trial in zip(paths, trials, strict=True)
            if path and not path.is_symlink()
        )
        yield from files.compare(name, *versions)


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _compare_variables(comparison: Comparison, trials: list[Trial], store: Store, allowed: Allowed) -> None:
    before, after = trials[:2]
    comparison.deleted = [name for name in before.variables if name not in after.variables]
    comparison.added = [name for name in after.variables if name not in before.variables]
    for name in before.variables:
        if name in after.variables:
            comparison.add(Subject("variable", name), _compare_variable(name, trials, store, allowed))


def _compare_variable(name: str, trials: list[Trial], store: Store, allowed: Allowed) -> Iterator[Finding]:
    (old, unreadable), (new, _) = (trial.variables[name] for trial in trials[:2])
    if unreadable:
        yield Doubt("", f"holds a {unreadable[0]}, which can't be read")
    if old == new:
        return
    control = trials[2].variables.get(name) if trials[2:] else None
    again = store.get_description(control[0]) if control else NO_CONTROL
    before, after = map(store.get_description, (old, new))
    for finding in Values(store, allowed).compare("", before, after, again):
        is_clock = name in trials[0].clocks.names or TIME_WORDS.search(name + finding.where)
        is_reading = name in trials[0].clocks.names & trials[1].clocks.names and not finding.where
        is_reading |= trials[0].clocks.is_trainers_timing(finding.where)
        if not (is_reading or (isinstance(finding, Doubt) and is_clock)):
            yield finding
