"""A frame whose columns have wider types than their values need."""

from __future__ import annotations

import ast
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from jupyter_memwatch.mistakes.base import Blame, Diagnosis, Effect, Safety, Shrink, Suggestion, rewrite
from jupyter_memwatch.mistakes.checks.categories import fit_for_categories
from jupyter_memwatch.mistakes.evidence import Evidence, PlacedStep
from jupyter_memwatch.mistakes.example import TABLE, Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.model import FLOAT64, TEXT, Column, Value
from jupyter_memwatch.peaks.steps import LARGE
from jupyter_memwatch.source.names import keyword
from jupyter_memwatch.source.replace import as_operand
from jupyter_memwatch.source.script import Statement
from jupyter_memwatch.text import listing

_COLUMNS = (Column("x", FLOAT64, "float32"), Column("town", TEXT, "category"))
_SHOP = replace(TABLE, columns=_COLUMNS, by_dtype={FLOAT64: 10**7, TEXT: 10**8})
_READ, _READS = "df = pd.read_csv(path)", "pandas.read_csv"
EXAMPLES = [
    Example(_READ, 'read_csv(path, dtype={"x": "float32", "town": "category"})', _READS, df=_SHOP),
    Example(f"{_READ}  # peak\ndf.groupby('town').size()", 'dtype={"town": "category"})', _READS, df=_SHOP),
    Example(_READ, "first_rows = pd.read_csv(path, nrows=50_000)", _READS),
    Example("df = pd.concat([pd.read_csv(path) for path in paths])", "", _READS),  # path is unknown above
    Example(f"first_rows = 9\n{_READ}", "", _READS),
    Example("df = next(pd.read_csv(path, chunksize=n))", None, _READS),
    Example("df = load()", 'df = load().astype({"x": "float32",', df=_SHOP),
    Example("df = load()", None, df=TABLE),
]

_LEFT = {FLOAT64: 0.5, TEXT: 0.15}  # of a converted column
_PICKS_BY_TYPE = r"select_dtypes|\.dtypes?\s*(==|!=|in\b)|dtype_include"
_READERS = ("pandas.read_csv", "pandas.read_table")
_UNFIT = ("dtype", "converters", "chunksize", "iterator", "dtype_backend", None)
_WIDTH = 100


def check(site: Site) -> Iterator[Diagnosis]:
    evidence, statement = site.evidence, site.statement
    placed, (name, value) = evidence.own_step(statement), site.assignment or ("", None)
    frame = placed.after.values.get(name) if placed and placed.step.heap else None
    edits = []
    if placed and frame and value and frame.bytes >= LARGE:
        columns = _narrowable(evidence, statement, name, frame)
        # Either part may be what a run rejects, so each is offered alone too.
        lists = (tuple(one for one in columns if one.part in parts) for parts in (_LEFT, [FLOAT64], [TEXT]))
        edits = [_narrowing(site, placed, frame, value, chosen) for chosen in dict.fromkeys(lists) if chosen]
    call = site.call("pandas", "read_csv", "read_table")
    if call and not keyword(call, "chunksize", "iterator"):
        yield _of_reading(site, call, frame, edits)
    elif edits:
        yield Diagnosis(f"{name} has columns that a narrower type would hold.", edits)


def _narrowing(
    site: Site, placed: PlacedStep, frame: Value, value: ast.expr, chosen: Sequence[Column]
) -> Suggestion:
    statement, reader = site.statement, _reader(site.evidence, site.statement, value)
    factors = {part: _factor(frame.columns, chosen, part) for part in _LEFT}
    dtypes = _dtypes(chosen, statement)
    effect = Effect(shrinks=[Shrink(statement.position, frame.name, factors, at_once=reader is not None)])
    if reader:
        changes = site.set_keywords(reader, dtype=dtypes)
    else:
        changes = [site.replace(value, f"{as_operand(statement, value)}.astype({dtypes})")]
        left = frame.bytes - sum(frame.parts.get(part, 0) * (1 - factors[part]) for part in _LEFT)
        extra = min(0, placed.rise - frame.bytes - 2 * left)
        effect = replace(effect, cuts={(placed.index, "astype"): extra})
    types = listing(sorted({one.narrower or "" for one in chosen}))
    text = f"{'Read' if reader else 'Keep'} {len(chosen)} of the columns of {frame.name} as {types}"
    return rewrite(statement, "dtype", text, Safety.CHANGES_VALUES, effect, *changes)


def _of_reading(site: Site, call: ast.Call, frame: Value | None, edits: list[Suggestion]) -> Diagnosis:
    """Explain a peak in read_csv. Categories need judgement where later code may treat them differently."""
    fewer = site.suggest("Name the columns that you need in usecols, and give numbers a narrower dtype")
    text, can_add_dtype = "Read repeated text as categories", not keyword(call, "dtype", "nrows")
    repeated = [one for one in frame.columns if one.narrower == "category"] if frame else []
    saving = frame.parts.get(TEXT, 0) * (1 - _factor(frame.columns, repeated, TEXT)) if frame else 0
    if frame and can_add_dtype and saving >= site.size / 8:
        fit = _narrowable(site.evidence, site.statement, frame.name, frame)
        if not set(repeated) <= set(fit):
            typed = site.set_keywords(call, dtype=_dtypes(repeated, site.statement))
            edits = [site.suggest(text, *typed), *edits]
        names = listing([repr(one.name) for one in repeated])
        cause = f"{names} hold few distinct texts, and each row stores its own."
        return Diagnosis(cause, [*edits, fewer], Blame.WASTE, kind="strings")
    if frame is None and can_add_dtype and _can_sample(site):
        first_rows = site.call_with(call, site.code(call.func), "nrows=50_000")
        sampling = site.add_above(
            f'first_rows = {first_rows}.select_dtypes(["object", "string"])',
            "repeated = first_rows.columns[first_rows.nunique() < len(first_rows) / 2]",
        )
        typed = site.set_keywords(call, dtype='dict.fromkeys(repeated, "category")')
        edits = [site.suggest(f"{text}, if it has any", sampling, *typed)]
    cause = "It reads the whole file at once, and stores any text row by row."
    return Diagnosis(cause, [*edits, fewer], Blame.COST)


def _can_sample(site: Site) -> bool:
    """Tell whether the call can be repeated above its line, into names that the notebook doesn't use."""
    has_own_names = any(isinstance(one, ast.comprehension | ast.Lambda) for one in ast.walk(site.node))
    is_taken = any(flow.binds & {"first_rows", "repeated"} for flow in site.evidence.flows)
    return site.statement.starts_line and not has_own_names and not is_taken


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
    picks_float64 = all(map(evidence.script.mentions, (_PICKS_BY_TYPE, r"float64|\bfloat\b")))
    return [one for one in columns if (one.name in fit if one.part == TEXT else not picks_float64)]


def _factor(columns: Sequence[Column], chosen: Sequence[Column], part: str) -> float:
    total = sum(one.part == part for one in columns)
    return 1 - (1 - _LEFT[part]) * sum(one.part == part for one in chosen) / max(total, 1)


def _dtypes(columns: Sequence[Column], statement: Statement) -> str:
    """Write a dictionary from names to types, as code."""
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
