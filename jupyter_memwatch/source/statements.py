"""Which names each statement of a cell reads and binds, going by its syntax alone."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.names import EVERY_NAME, WORD, magic_of, may_use, own_nodes, stored, uses, words

_Part = ast.Attribute | ast.Subscript

MAX_PARSED_LENGTH = 20_000  # a longer cell is pasted data; its words are taken as reads
MAX_EXCERPT_LENGTH = 240

_RUNS_ITS_BODY = {"time", "capture", "memwatch", "prun"}  # cell magics
# DuckDB and pandasql find a frame by its name, and a view or a query can do so much later.
_SQL = re.compile(r"\b(?:select|create|insert|pivot)\b.*\b(?:from|join)\b", re.IGNORECASE | re.DOTALL)
_TAKES_A_PART = {
    "drop", "select", "select_dtypes", "filter", "pop", "take", "sample", "head", "tail", "query", "get",
    "delete", "reindex", "sel", "isel", "drop_vars", "remove_columns",
}  # fmt: skip
_WHOLE_ATTRIBUTES = {"values", "T", "flat"}
_METADATA = {"shape", "dtype", "dtypes", "ndim", "size", "columns", "index", "nbytes"}
# These calls return no converted copy of their input, so the input is usually needed again.
_USES_A_MODEL = re.compile(
    r"(partial_)?fit|(fit|train)_(model|generator|loop|epoch)|train|evaluate\w*|predict\w*|score|model"
)
# A mask or an order is made in order to index its input.
_SELECTS = re.compile(
    r"is(na|nan|null|inf|finite|in|close)|not(na|null)|duplicated|arg(sort|partition|where)|nonzero"
)


@dataclass
class NameUse:
    """What one top-level statement does with names."""

    line: int
    excerpt: str
    reads: set[str] = field(default_factory=set)
    feeds: set[str] = field(default_factory=set)  # the reads that the bound values are made from
    consumes: set[str] = field(default_factory=set)  # the feeds that go in whole
    binds: set[str] = field(default_factory=set)  # names, and paths such as splits['train']
    deletes: set[str] = field(default_factory=set)
    deferred: set[str] = field(default_factory=set)  # globals of code that runs later


def analyse(source: Source) -> list[NameUse]:
    if len(source.text) <= MAX_PARSED_LENGTH:
        try:
            return list(_statements(source, source.statements))
        except RecursionError:
            pass
    return [NameUse(source.first_line, "", reads=may_use(source.text), deferred=may_use(source.text))]


def names_in_sql(text: str) -> set[str]:
    return words(text) if _SQL.search(text[:2000]) else set()


def root_name(path: str) -> str:
    """Return `fd` for `fd.data_train`."""
    word = WORD.match(path)
    return word[0] if word else path


def _statements(source: Source, nodes: Iterable[ast.stmt]) -> Iterator[NameUse]:
    for node in nodes:
        line = source.typed_line(node.lineno)
        name, text = (isinstance(node, ast.Expr) and magic_of(node.value)) or ("", "")
        if name in _RUNS_ITS_BODY and source.text.lstrip().startswith("%%"):
            yield from analyse(source.body())
        elif name == "time":
            yield from analyse(Source(text, line))
        elif name == "memwatch":  # asking about a variable doesn't count as using it
            yield NameUse(line, source.excerpt(node))
        else:
            statement = _of_nodes(node.items if isinstance(node, ast.With) else [node], line)
            statement.excerpt = source.excerpt(node)[:MAX_EXCERPT_LENGTH]
            if name == "run":  # its functions are alive, and their own code says what they read
                statement.reads, statement.deferred = {EVERY_NAME}, set()
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                ingredients = list(_ingredients(node.value, is_whole=True))
                statement.feeds = statement.reads.intersection(name for name, _ in ingredients)
                statement.consumes = statement.reads & {name for name, is_whole in ingredients if is_whole}
            yield statement
            yield from _statements(source, node.body if isinstance(node, ast.With) else ())


def _of_nodes(nodes: Sequence[ast.AST], line: int) -> NameUse:
    used, parts = uses(*nodes), list(own_nodes(nodes))
    deletes = {one.id for one in parts if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Del)}
    in_place = {getattr(one.target, "id", "") for one in parts if isinstance(one, ast.AugAssign)}
    paths = (one for one in parts if isinstance(one, _Part) and type(one.ctx) is ast.Store)
    binds = (stored(*nodes) - deletes - in_place) | {ast.unparse(one) for one in paths if _is_path(one)}
    return NameUse(line, "", reads=used.now - deletes, binds=binds, deletes=deletes, deferred=used.later)


def _is_path(node: ast.expr) -> bool:
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, ast.Constant) and _is_path(node.value)
    return _is_path(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def _ingredients(node: ast.AST, *, is_whole: bool) -> Iterator[tuple[str, bool]]:
    """Yield each name whose data (not just its shape) goes into a value, and whether all the data does."""
    children = ast.iter_child_nodes(node)
    match node:
        case ast.Name(id=name):
            yield name, is_whole
        case ast.Compare():
            return
        case ast.Attribute(attr=attribute):
            if attribute in _METADATA:
                return
            is_whole = is_whole and attribute in _WHOLE_ATTRIBUTES
        case ast.Call(func=ast.Name(id=callee) | ast.Attribute(attr=callee) as function):
            if callee == "len" or callee.endswith("_like") or _USES_A_MODEL.fullmatch(callee):
                return
            if isinstance(function, ast.Attribute):
                if _SELECTS.fullmatch(callee):
                    return
                children = iter([function.value, *node.args, *node.keywords])
            is_whole = is_whole and callee not in _TAKES_A_PART
        case ast.Subscript(slice=index):
            # A filter such as df[df.a > 0] discards the other rows. After any other index they may be needed.
            is_whole = is_whole and isinstance(index, ast.Compare)
    for child in children:
        yield from _ingredients(child, is_whole=is_whole)
