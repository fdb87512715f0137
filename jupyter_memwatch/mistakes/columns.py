"""Narrower types for a frame's columns, where it is read or made."""

from __future__ import annotations

import ast
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from jupyter_memwatch.mistakes.base import (
    Edit,
    Effect,
    Safety,
    Shrink,
    as_operand,
    replacing,
    rewriting,
    with_keyword,
)
from jupyter_memwatch.mistakes.categories import fit_for_categories
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.model import FLOAT64, TEXT, Column, Value
from jupyter_memwatch.peaks.steps import LARGE
from jupyter_memwatch.source.script import Statement
from jupyter_memwatch.text import listing

_LEFT = {FLOAT64: 0.5, TEXT: 0.15}  # of a converted column
_PICKS_BY_TYPE = r"select_dtypes|\.dtypes?\s*(==|!=|in\b)|dtype_include"
_READERS = ("pandas.read_csv", "pandas.read_table")
_UNFIT = ("dtype", "converters", "chunksize", "iterator", "dtype_backend", None)
_WIDTH = 100


def propose(evidence: Evidence) -> Iterator[Edit]:
    for statement, name, value in evidence.assignments():
        visit = evidence.own_visit(statement)
        frame = visit.after.values.get(name) if visit and visit.step.heap else None
        if visit is None or frame is None or frame.bytes < LARGE:
            continue
        reader, columns = _reader(evidence, statement, value), _narrowable(evidence, statement, name, frame)
        # Either part may be what a run rejects, so each is offered alone too.
        choices = ({FLOAT64, TEXT}, {FLOAT64}, {TEXT})
        lists = (tuple(one for one in columns if one.part in parts) for parts in choices)
        for chosen in filter(None, dict.fromkeys(lists)):
            factors = {part: _factor(frame.columns, chosen, part) for part in _LEFT}
            left = 1 - sum(frame.parts.get(part, 0) * (1 - factors[part]) for part in _LEFT) / frame.bytes
            dtypes = _dtypes(chosen, statement)
            if reader:
                change = with_keyword(statement, reader, f"dtype={dtypes}")
                effect = Effect(shrinks=[Shrink(statement.position, name, factors)])
            else:
                change = replacing(statement, value, f"{as_operand(statement, value)}.astype({dtypes})")
                effect = Effect(
                    shrinks=[Shrink(statement.position, name, factors, at_once=False)],
                    cuts={(visit.index, "astype"): min(0, visit.rise - frame.bytes * (1 + 2 * left))},
                )
            types = listing(sorted({one.narrower or "" for one in chosen}))
            yield Edit(
                kind="dtype",
                summary=f"{'Read' if reader else 'Keep'} {len(chosen)} of the columns of {name} as {types}",
                safety=Safety.CHANGES_VALUES,
                at=statement,
                replacements=[change],
                effect=effect,
                claims=rewriting(statement),
            )


def _reader(evidence: Evidence, statement: Statement, node: ast.expr) -> ast.Call | None:
    """Return the call of pandas' read_csv whose columns are the frame's, alone or concatenated."""
    match node:
        case ast.Call(func=joiner, args=[ast.ListComp(elt=part) | ast.GeneratorExp(elt=part), *_]):
            node = part if evidence.imports.meaning(joiner, statement) == "pandas.concat" else node
    if not isinstance(node, ast.Call) or evidence.imports.meaning(node.func, statement) not in _READERS:
        return None
    return None if any(keyword.arg in _UNFIT for keyword in node.keywords) else node


def _narrowable(evidence: Evidence, statement: Statement, name: str, frame: Value) -> list[Column]:
    columns = [one for one in frame.columns if one.narrower]
    text = [one.name for one in columns if one.part == TEXT]
    every = {one.name for one in frame.columns}
    fit = fit_for_categories(evidence, statement, name, every, text) if text else set()
    picks_float64 = evidence.script.mentions(_PICKS_BY_TYPE) and evidence.script.mentions(
        r"float64|\bfloat\b"
    )
    return [one for one in columns if (one.name in fit if one.part == TEXT else not picks_float64)]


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
        for item in names_as_code(names):
            if len(lines[-1]) + len(item) > _WIDTH:
                lines[-1:] = [lines[-1].rstrip(), f"{indent}    "]
            lines[-1] += f"{item}, "
        lines[-1] = f'{lines[-1].removesuffix(", ")}], "{dtype}"),'
    return "{\n" + "\n".join(lines) + f"\n{statement.indent or ''}}}"


def names_as_code(names: Sequence[str]) -> Iterator[str]:
    """Write the names as items of a list. Numbered ones, such as V1 to V300, are written as a range."""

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
