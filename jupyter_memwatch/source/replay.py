"""Learns origins from the cells that ran unwatched. Only their text is known, so doubt means unknown."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Sequence

from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.lineage import Lineage
from jupyter_memwatch.source.names import words
from jupyter_memwatch.source.statements import root_name

REPLAYED_CELLS = 300

_GLOBALS = re.compile(r"\bglobal +([\w, ]+)")
_MAY_BIND_ANYTHING = re.compile(r"^\s*%(?:run|store|load)\b|\bexec\(|\bglobals\(\)", re.MULTILINE)


def replay(lineage: Lineage, inputs: Sequence[str], first: int, failed: Container[int] | None) -> None:
    """`inputs` are by execution count. `failed` has the counts of the cells that raised, if IPython knows."""
    bindings, by_functions = Counter[str](), set[str]()
    for count in range(first, len(inputs)):
        text, is_old = inputs[count], count < len(inputs) - REPLAYED_CELLS
        # An old cell matters only if it defines a function, whose globals are no leftovers.
        if not is_old or "def " in text or "lambda" in text:
            if _MAY_BIND_ANYTHING.search(text):
                lineage.forget()
            lineage.begin_cell(Source(text), count, None)
            lineage.end_cell(finished=True)
            bound = {root_name(path) for statement in lineage.statements for path in statement.binds}
            bindings.update(bound)
            by_functions.update(*map(words, (names.replace(",", " ") for names in _GLOBALS.findall(text))))
            if failed is None:  # so a second binding may not have happened
                lineage.forget(name for name in bound if bindings[name] > 1)
            elif count in failed:
                lineage.forget(bound)
        if is_old:  # a cell that was passed over may have bound anything
            lineage.forget()
    lineage.forget(by_functions)
