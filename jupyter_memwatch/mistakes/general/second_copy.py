"""A call that copies all of its input while the input is still alive."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from jupyter_memwatch.mistakes.base import Blame, Diagnosis, Suggestion
from jupyter_memwatch.mistakes.example import Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.model import Command
from jupyter_memwatch.source.liveness import Ending
from jupyter_memwatch.source.names import argument

EXAMPLES = [
    Example("X = np.stack(rows)", "", "numpy.stack"),
    Example("parts = load()\ntable = pd.concat(parts)", "", "pandas.concat"),
    Example("A, B = train_test_split(X)", "", "sklearn.model_selection.train_test_split"),
]

# A package and its functions, what they make, and how to do without it.
_CALLS = {
    ("numpy", "array", "stack", "vstack", "concatenate"): (
        "its copy as one array",
        "Make the array first, with np.empty, and write each item into it as it is made",
    ),
    ("pandas", "concat"): (
        "their concatenation",
        "Read fewer columns, or narrower types, into each part: only that lowers this peak",
    ),
    ("sklearn", "train_test_split"): (
        "the parts, which copy every row,",
        "Shuffle the rows once, and take slices, which copy nothing",
    ),
}


def check(site: Site) -> Iterator[Diagnosis]:
    for functions, (copy, instead) in _CALLS.items():
        if (call := site.call(*functions)) and (data := argument(call, 0, "objs")):
            cause = f"{getattr(data, 'id', 'The input')} and {copy} are alive together."
            yield Diagnosis(cause, [site.suggest(instead), *_freeing(site, data)], Blame.COST)


def _freeing(site: Site, data: ast.expr) -> Iterator[Suggestion]:
    name, statement = getattr(data, "id", ""), site.statement
    is_finished = name in site.evidence.liveness.ending_after(statement) and not statement.scope
    # After `X = np.array(X)`, freeing X would delete the result.
    onward = (one for one in statement.cell.statements if one.position >= statement.position)
    is_rebound = any(name in site.evidence.flows[one.position].binds for one in onward)
    if is_finished and not is_rebound and site.peak and not site.peak.failed:
        text, action = f"Free {name} now, so that later cells have the room", Command("free", (name,))
        yield Suggestion(text, statement, action=action, claims=frozenset([Ending(name, statement)]))
