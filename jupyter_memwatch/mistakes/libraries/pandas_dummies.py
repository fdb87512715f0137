"""get_dummies on a column with many distinct values."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memwatch.libraries.pandas.text_columns import text_columns
from jupyter_memwatch.mistakes.base import Blame, Diagnosis
from jupyter_memwatch.mistakes.example import Example
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.source.names import argument, keyword
from jupyter_memwatch.text import listing

_IDS = "df = pd.DataFrame({'id': [f'c{i}' for i in range(900)]})"
EXAMPLES = [
    Example("X = pd.get_dummies(df)", "df.assign(**{'id': df['id'].map(", "pandas.get_dummies", _IDS),
    Example("X = pd.get_dummies(df)", "get_dummies(df, sparse=True)", "pandas.get_dummies"),
]

_MANY_VALUES = 100


def check(site: Site) -> Iterator[Diagnosis]:
    call = site.call("pandas", "get_dummies")
    if not (call and site.is_blowup and (data := argument(call, 0, "data"))):
        return
    wide = [column for column in text_columns(site.live(data)) if column.distinct >= _MANY_VALUES]
    cause = f"It makes a column for each distinct value, nearly all zeros: {site.against_inputs()}."
    suggestions = [site.suggest("Store only the ones", *site.set_keywords(call, sparse="True"))]
    if wide:
        cause += f" {listing([f'{one.label} has about {one.distinct:,.0f} values' for one in wide])}."
    if wide and not keyword(call, "columns"):
        name = site.code(data)
        labels = (one.label for one in wide)
        counts = ", ".join(f"{key}: {name}[{key}].map({name}[{key}].value_counts())" for key in labels)
        text = "Encode such a column by how often each value occurs, or drop it"
        suggestions.insert(0, site.suggest(text, site.replace(data, f"{name}.assign(**{{{counts}}})")))
    yield Diagnosis(cause, suggestions, Blame.WASTE, kind="blowup")
