"""Tells a run's own times and durations, which prove nothing, from data that merely looks like them."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.names import called_name

MASK = "…"
TIME_WORDS = re.compile(
    r"(?i)(?<![a-z])((run)?times?(tamp)?|took|elapsed|duration|seconds|date|(?<=_)at)(?![a-z])"
)

_READS_CLOCK = re.compile(
    r"(time|perf_counter|monotonic|process_time)(_ns)?|now|utcnow|default_timer|timer|timeit"
)
_KEEPS_A_READING = {"round", "int", "float", "total_seconds", "strftime"}
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "second": 1}
_UNITS |= {"m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_NUMBER = r"(?<![\w.])(\d+(?:\.\d+)?(?:e-\d+)?)"
_DURATION = re.compile(rf" *{_NUMBER} ?({'|'.join(sorted(_UNITS, key=len, reverse=True))})s?\b")
_LABELLED = re.compile(rf"(?i)(?<=time)\W+{_NUMBER}|(?<=took)\W+{_NUMBER}|(?<=elapsed)\W+{_NUMBER}")
_INTERVAL = re.compile(r"(?<![\d:])(\d\d?):(\d\d):(\d\d)(?:[.,]\d+)?")
_MOMENT = re.compile(r"(?:(\d{4}-\d\d-\d\d)[ T_])?(?<![\d:])(\d\d):(\d\d):(\d\d)(?:[.,]\d+)?")
_UNIX_TIME = re.compile(r"(?<![\d.])\d{10}(?:\.\d+)?(?!\d)")
# What IPython, tqdm, Keras, scikit-learn, joblib and CatBoost print about their own speed.
_LIBRARIES = re.compile(
    r"^(CPU times:|Wall time:).*|^.* per loop \(mean ± std\. dev\. .*|\[[\d:]+(<[\d:?]+)?, +[\d.?]+ ?\w+/\w+"
    r"|( - | )\d+s( - | )\d+[mµu]?s/(step|epoch).*?(?= - [a-z_]|$)|total time= *[\d.]+ ?(s|min)"
    r"|(elapsed|remaining): +[\d.]+ ?(m?s|us|min)|\btotal: [\d.]+[mu]?s(?=\s+remaining)"
)
# Hugging Face's Trainer rounds these, so two runs can agree by chance and make one look like a result.
_TRAINERS = (
    r"\b((train|eval|test|predict)_(runtime|(samples|steps|tokens)_per_second)"
    r"|\w*(model_preparation|jit_compilation)_time)\b['\"]?"
)
_TRAINERS_ENTRY = re.compile(rf"({_TRAINERS}) *[:=] *['\"]?\d[\d.:e+-]*")
_TRAINERS_PLACE = re.compile(rf"{_TRAINERS}\]?$")
_SLACK = 2  # seconds


@dataclass(frozen=True)
class Clocks:
    started_at: float = 0
    ended_at: float = 0
    cells: frozenset[int] = frozenset()  # those whose code reads a clock, or uses a reading
    names: frozenset[str] = frozenset()  # variables that are worked out from a reading
    has_trainer: bool = False

    @classmethod
    def of(cls, sources: Sequence[str], started_at: float, ended_at: float) -> Clocks:
        names, functions, cells = set[str](), set[str](), set[int]()
        for index, source in enumerate(map(Source, sources)):
            source = source.body() if source.text.lstrip().startswith("%%") else source
            nodes = [node for statement in source.statements for node in ast.walk(statement)]
            for node in nodes * 2:  # a loop can use a reading above the line that takes it
                if isinstance(node, ast.FunctionDef | ast.ClassDef) and _uses(node, functions):
                    functions.add(node.name)
                elif (kept := _kept_by(node)) and _uses(getattr(node, "value", node), names):
                    names |= kept
            if any(_uses(statement, names | functions) for statement in source.statements):
                cells.add(index)
        has_trainer = any("Trainer" in source for source in sources)
        return cls(started_at, ended_at, frozenset(cells), frozenset(names), has_trainer)

    def is_trainers_timing(self, place: str) -> bool:
        """`place` leads to a value inside a variable."""
        return self.has_trainer and bool(_TRAINERS_PLACE.search(place))

    def masked(self, line: str, cell: int | None) -> str:
        if not any(map(str.isdigit, line)):
            return line
        line = _LIBRARIES.sub(MASK, line)
        if self.has_trainer:
            line = _TRAINERS_ENTRY.sub(rf"\1 {MASK}", line)
        line = _MOMENT.sub(lambda found: MASK if self._is_now(found) else found[0], line)
        line = _UNIX_TIME.sub(lambda found: MASK if self._is_during(float(found[0])) else found[0], line)
        if cell in self.cells:
            line = _DURATION.sub(lambda hit: self._unless_longer(hit, float(hit[1]) * _UNITS[hit[2]]), line)
            line = _INTERVAL.sub(lambda hit: self._unless_longer(hit, _seconds(*hit.groups())), line)
            line = _LABELLED.sub(lambda hit: self._unless_longer(hit, float(hit[hit.lastindex or 0])), line)
        return line

    def _unless_longer(self, found: re.Match[str], seconds: float) -> str:
        return f" {MASK}" if seconds <= self.ended_at - self.started_at + _SLACK else found[0]

    def _is_during(self, moment: float) -> bool:
        return self.started_at - _SLACK <= moment <= self.ended_at + _SLACK

    def _is_now(self, found: re.Match[str]) -> bool:
        for zone in (None, timezone.utc):
            start = datetime.fromtimestamp(self.started_at - _SLACK, zone)
            later = (_seconds(*found.groups()[1:]) - _seconds(start.hour, start.minute, start.second)) % 86400
            moment = self.started_at - _SLACK + later
            day = datetime.fromtimestamp(moment, zone).date().isoformat()
            if self._is_during(moment) and found[1] in (None, day):
                return True
        return False


def _seconds(hours: str | int, minutes: str | int, seconds: str | int) -> int:
    return int(hours) * 3600 + int(minutes) * 60 + int(seconds)


def _uses(node: ast.AST, names: set[str]) -> bool:
    """Tell whether the code reads a clock, or one of these variables."""
    return any(
        part.id in names if isinstance(part, ast.Name) else _READS_CLOCK.fullmatch(called_name(part))
        for part in ast.walk(node)
    )


def _kept_by(node: ast.AST) -> set[str]:
    """Return the variable, if any, in which a statement could keep a clock's reading."""
    match node:
        case ast.Assign([ast.Name(name)], value) | ast.AugAssign(ast.Name(name), _, value):
            # What a clock only seeds, or is passed to, is no reading of it.
            calls = {called_name(part) for part in ast.walk(value) if isinstance(part, ast.Call)}
            return {name} if all(map(_READS_CLOCK.fullmatch, calls - _KEEPS_A_READING)) else set()
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(id=name), "append"), [ast.BinOp() | ast.Name()])):
            return {name}
    return set()
