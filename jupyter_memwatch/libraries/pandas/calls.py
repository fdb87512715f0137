"""pandas calls that take far more memory than they seem to, and what to write instead."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jupyter_memwatch.heap.names import is_plain_key, label_code
from jupyter_memwatch.libraries.pandas.text_columns import is_frame, repeated_text, text_columns
from jupyter_memwatch.libraries.sites import Diagnosis, Site, argument, keyword, receiver
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.text import listing

_MANY_VALUES = 100  # in a column that is one-hot encoded
_MAX_CHECKED_ROWS = 500_000


def diagnose_pandas(site: Site) -> Diagnosis | None:
    for names, diagnose in _CALLS:
        if (call := site.call("pandas", *names)) and (diagnosis := diagnose(site, call)):
            return diagnosis
    return None


def _merge(site: Site, call: ast.Call) -> Diagnosis | None:
    left, right = receiver(call), argument(call, 0, "right")
    if left is None or site.value(left) is sys.modules["pandas"]:
        left, right = argument(call, 0, "left"), argument(call, 1, "right")
    if left is None or right is None or not site.is_blowup:
        return None
    key = keyword(call, "on", "right_on")
    remedies = []
    if unique := _unique_key(site.value(left), site.value(right), key):
        on = f"[{', '.join(map(label_code, unique))}]"
        code = site.edited({call: site.with_keywords(call, on=on, validate='"many_to_one"')})
        remedies.append(
            Remedy(
                f"Merge on {listing(list(map(str, unique)))}, which is unique in {site.code(right)}:", code
            )
        )
    if key:
        first = site.edited({right: f"{site.code(right)}.drop_duplicates({site.code(key)})"})
        remedies.append(
            Remedy(f"{'Or keep' if remedies else 'Keep'} one row of {site.code(right)} for each key:", first)
        )
    checked = site.edited({call: site.with_keywords(call, validate='"many_to_one"')})
    return Diagnosis(
        kind="blowup",
        cause=(
            "Both sides repeat the merge key, and each row is paired with every match: "
            f"{site.against_inputs()}."
        ),
        remedies=remedies
        or [Remedy("Merge on a key that is unique on one side. This makes merge check:", checked)],
    )


def _unique_key(left: Any, right: Any, key: ast.expr | None) -> list[object] | None:
    """The key with as few of the other shared columns as make it unique on the right."""
    if not (is_frame(left) and is_frame(right) and key) or len(right) > _MAX_CHECKED_ROWS:
        return None
    with suppress(ValueError, TypeError, KeyError, MemoryError):  # no literal, no such columns, or no room
        given = ast.literal_eval(key)
        columns = list(given) if type(given) is list else [given]
        for label in right.columns.intersection(left.columns, sort=False):
            if label not in columns and is_plain_key(label) and right[label].dtype.kind != "f":
                columns.append(label)
                if not right.duplicated(columns).any():
                    return columns
    return None


def _dummies(site: Site, call: ast.Call) -> Diagnosis | None:
    if not site.is_blowup or not (data := argument(call, 0, "data")):
        return None
    wide = [column for column in text_columns(site.value(data)) if column.distinct >= _MANY_VALUES]
    cause = f"It makes a column for each distinct value, nearly all zeros: {site.against_inputs()}."
    remedies = [Remedy("Store only the ones:", site.edited({call: site.with_keywords(call, sparse="True")}))]
    if wide:
        cause += (
            f" {listing([f'{column.label} has about {column.distinct:,.0f} values' for column in wide])}."
        )
    if wide and not keyword(call, "columns"):
        name = site.code(data)
        counts = ", ".join(
            f"{one.label}: {name}[{one.label}].map({name}[{one.label}].value_counts())" for one in wide
        )
        code = site.edited({data: f"{name}.assign(**{{{counts}}})"})
        remedies.insert(0, Remedy("Encode such a column by how often each value occurs, or drop it:", code))
    return Diagnosis(kind="blowup", cause=cause, remedies=remedies)


def _pivot(site: Site, call: ast.Call) -> Diagnosis | None:
    if not site.is_blowup:
        return None
    frame, parts = receiver(call), [keyword(call, name) for name in ("index", "columns", "values")]
    code = None
    if frame and all(isinstance(part, ast.Constant) for part in parts):
        index, columns, values = (site.code(part) for part in parts if part)
        how = keyword(call, "aggfunc")
        long = f"{site.code(frame)}.groupby([{index}, {columns}], observed=True)[{values}]"
        code = site.edited({call: f"{long}.agg({site.code(how) if how else repr('mean')})"})
    return Diagnosis(
        kind="sparse",
        cause=f"It makes a cell for every pair of row and column, mostly empty: {site.against_inputs()}.",
        remedies=[Remedy("Keep it long, with a row only for each pair that occurs:", code)],
    )


def _groupby(site: Site, call: ast.Call) -> Diagnosis | None:
    observed = keyword(call, "observed")
    is_default_off = observed is None and sys.modules["pandas"].__version__.startswith(("1.", "2."))
    if not site.is_blowup or not (is_default_off or (observed and ast.unparse(observed) == "False")):
        return None
    return Diagnosis(
        kind="blowup",
        cause=(
            "Categorical keys get a row for every combination, even those that never occur: "
            f"{site.against_inputs()}."
        ),
        remedies=[
            Remedy("Keep only those that do:", site.edited({call: site.with_keywords(call, observed="True")}))
        ],
    )


def _read_csv(site: Site, call: ast.Call) -> Diagnosis | None:
    columns = Remedy("Name the columns that you need in usecols, and give numbers a narrower type in dtype.")
    if keyword(call, "dtype") or not isinstance(site.statement, ast.stmt):
        return Diagnosis(cause="It reads the whole file at once.", remedies=[columns], is_mistake=False)
    frame = site.namespace.get(site.target or "") if not (site.peak.failed or site.peak.function) else None
    if is_frame(frame):
        repeated = repeated_text(frame)
        if sum(repeated.values()) < site.size / 8:
            return Diagnosis(cause="It reads the whole file at once.", remedies=[columns], is_mistake=False)
        types = f'dict.fromkeys([{", ".join(repeated)}], "category")'
        cause = f"{listing(list(repeated))} hold few distinct texts, and each row stores its own."
        code = site.edited({call: site.with_keywords(call, dtype=types)})
    else:
        sample = (
            f'text = {site.with_keywords(call, nrows="50_000")}.select_dtypes(["object", "string"])\n'
            'types = {name: "category" for name in text if text[name].nunique() < len(text) / 2}\n'
        )
        line = site.block(site.statement).replace(site.code(call), site.with_keywords(call, dtype="types"))
        cause = "It reads the whole file at once, and stores the text of each row by itself."
        code = site.edited({site.statement: sample + line})
    remedies = [Remedy("Read repeated text as categories:", code), columns]
    return Diagnosis(kind="strings", cause=cause, remedies=remedies, is_mistake=is_frame(frame))


def _concat(site: Site, call: ast.Call) -> Diagnosis | None:
    parts = argument(call, 0, "objs")
    if not isinstance(parts, ast.Name) or not isinstance(site.statement, ast.stmt):
        return None
    code = site.edited({site.statement: f"{site.block(site.statement)}\ndel {parts.id}"})
    return Diagnosis(
        cause=f"{parts.id} and their concatenation are alive together, which takes twice the data.",
        remedies=[
            Remedy("Read fewer columns, or narrower types, into each part: only that lowers this peak."),
            Remedy("Drop the parts afterwards, so that later cells have the room:", code),
        ],
        is_mistake=False,
    )


_CALLS: list[tuple[tuple[str, ...], Callable[[Site, ast.Call], Diagnosis | None]]] = [
    (("merge",), _merge),
    (("get_dummies",), _dummies),
    (("pivot", "pivot_table", "unstack", "crosstab"), _pivot),
    (("groupby",), _groupby),
    (("read_csv", "read_table"), _read_csv),
    (("concat",), _concat),
]
