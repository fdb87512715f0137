"""Narrower types for a frame's columns, where it is read or made."""

from __future__ import annotations

import ast
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from jupyter_memwatch.edits.edit import (
    Edit,
    Effect,
    Safety,
    Shrink,
    as_operand,
    replacing,
    rewriting,
    with_keyword,
)
from jupyter_memwatch.edits.evidence import Evidence, Visit
from jupyter_memwatch.edits.names import called_name
from jupyter_memwatch.edits.script import Statement, blocks_of
from jupyter_memwatch.edits.steps import FLOAT64, INT64, LARGE, TEXT, Column
from jupyter_memwatch.text import listing

REHEARSED_ROWS = 100_000

_LEFT = {FLOAT64: 0.5, INT64: 0.5, TEXT: 0.15}  # of a converted column
# Code like this treats a category differently from text, or an int32 from an int64.
_PICKS_BY_TYPE = r"select_dtypes|\.dtypes?\s*(==|!=|in\b)|is_(object|string)_dtype|dtype_include"
_READERS = ("read_csv", "read_table")
_UNFIT = ("dtype", "converters", "chunksize", "iterator", "dtype_backend", None)
_WIDTH = 100


def propose(evidence: Evidence) -> Iterator[Edit]:
    for statement, name, value in evidence.assignments():
        visit = evidence.own_visit(statement)
        frame = visit.after.values.get(name) if visit and visit.step.heap else None
        if visit is None or frame is None or (frame.bytes < LARGE and not visit.step.ran_out):
            continue
        parts, readers = _parts(evidence), _readers(evidence, visit)
        if readers and not _is_as_read(value):
            parts -= {INT64}  # the file may hold larger numbers than what was kept of it
        # Categories are the likeliest to break later code, so the numbers are offered without them too.
        choices = (parts, parts - {TEXT}, parts & {TEXT})
        lists = (tuple(one for one in frame.columns if one.narrower and one.part in some) for some in choices)
        for chosen in filter(None, dict.fromkeys(lists)):
            factors = {part: _factor(frame.columns, chosen, part) for part in _LEFT}
            left = 1 - sum(frame.parts.get(part, 0) * (1 - factors[part]) for part in _LEFT) / frame.bytes
            if len(readers) == 1:
                (at, call), verb = readers[0], "Read"
                change = with_keyword(at, call, f"dtype={_dtypes(chosen, at)}")
                effect = Effect(
                    shrinks=[Shrink(statement.position, name, factors)],
                    scales={(visit.index, "dtype"): left} if visit.step.ran_out else {},
                )
            else:
                at, verb = statement, "Keep"
                change = replacing(at, value, f"{as_operand(at, value)}.astype({_dtypes(chosen, at)})")
                effect = Effect(
                    shrinks=[Shrink(statement.position, name, factors, at_once=False)],
                    cuts={(visit.index, "astype"): min(0, visit.rise - frame.bytes * (1 + 2 * left))},
                )
            types = listing(sorted({one.narrower or "" for one in chosen}))
            yield Edit(
                kind="dtype",
                summary=f"{verb} {len(chosen)} of the columns of {name} as {types}",
                safety=Safety.CHANGES_VALUES,
                at=at,
                replacements=[change],
                effect=effect,
                claims=rewriting(at),
            )


def rehearsal(evidence: Evidence) -> tuple[Visit, str, list[str]] | None:
    """If memory ran out in read_csv: that visit, the frame's name, and cells that read only a few rows."""
    for statement, name, value in evidence.assignments():
        visit = evidence.own_visit(statement)
        readers = _readers(evidence, visit) if visit and visit.step.ran_out and _is_as_read(value) else []
        if visit and len(readers) == 1:
            if any(one.arg in ("nrows", "skipfooter", "engine") for one in readers[0][1].keywords):
                return None
            cell, change = statement.cell, with_keyword(*readers[0], f"nrows={REHEARSED_ROWS}")
            cut = cell.text[: change.start] + change.text + cell.text[change.start : cell.end(statement.node)]
            return visit, name, [*(one.text for one in evidence.script.cells[: cell.index]), cut]
    return None


def _readers(evidence: Evidence, visit: Visit) -> list[tuple[Statement, ast.Call]]:
    """The calls of read_csv that a visit may have made, and that take a `dtype`."""
    code = (one for one in evidence.reached_from(visit) if one.is_editable and not blocks_of(one.node))
    calls = ((one, node) for one in code for node in ast.walk(one.node) if isinstance(node, ast.Call))
    return [
        (one, call)
        for one, call in calls
        if called_name(call) in _READERS and not any(keyword.arg in _UNFIT for keyword in call.keywords)
    ]


def _is_as_read(node: ast.expr) -> bool:
    """Whether it is a call of read_csv, or a concatenation of such calls."""
    match node:
        case ast.Call(args=[ast.ListComp(elt=part) | ast.GeneratorExp(elt=part), *_]):
            return called_name(node) == "concat" and called_name(part) in _READERS
    return called_name(node) in _READERS


def _parts(evidence: Evidence) -> set[str]:
    if not evidence.script.mentions(_PICKS_BY_TYPE):
        return set(_LEFT)
    return set() if evidence.script.mentions("float64|int64") else {FLOAT64, INT64}


def _factor(columns: Sequence[Column], chosen: Sequence[Column], part: str) -> float:
    total = sum(one.part == part for one in columns)
    return 1 - (1 - _LEFT[part]) * sum(one.part == part for one in chosen) / max(total, 1)


def _dtypes(columns: Sequence[Column], statement: Statement) -> str:
    """A dictionary from names to types, as code."""
    if len(columns) <= 4:
        return "{" + ", ".join(f'{_literal(one.name)}: "{one.narrower}"' for one in columns) + "}"
    groups = defaultdict(list)
    for one in columns:
        groups[one.narrower].append(one.name)
    indent = f"{statement.indent or ''}    "
    lines = []
    for dtype, names in groups.items():
        lines.append(f"{indent}**dict.fromkeys([")
        for item in _items(names):
            if len(lines[-1]) + len(item) > _WIDTH:
                lines[-1:] = [lines[-1].rstrip(), f"{indent}    "]
            lines[-1] += f"{item}, "
        lines[-1] = f'{lines[-1].removesuffix(", ")}], "{dtype}"),'
    return "{\n" + "\n".join(lines) + f"\n{statement.indent or ''}}}"


def _items(names: Sequence[str]) -> Iterator[str]:
    """The names as items of a list. Numbered ones, such as V1 to V300, are written as a range."""

    def run_of(pair: tuple[int, str]) -> tuple[str, int] | int:
        match = re.fullmatch(r"(\w*?\D|)(0|[1-9][0-9]{0,8})", pair[1], re.ASCII)
        is_plain = match and re.fullmatch(r"\w*", match[1], re.ASCII)
        return (match[1], int(match[2]) - pair[0]) if match and is_plain else pair[0]

    for key, pairs in groupby(enumerate(names), key=run_of):
        run = list(pairs)
        if isinstance(key, tuple) and len(run) >= 5:
            first = key[1] + run[0][0]
            bounds = f"{first}, {first + len(run)}".removeprefix("0, ")
            yield f'*(f"{key[0]}{{i}}" for i in range({bounds}))'
        else:
            yield from (_literal(name) for _, name in run)


def _literal(name: str) -> str:
    return json.dumps(name, ensure_ascii=False) if name.isprintable() else ascii(name)
