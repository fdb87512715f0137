"""Which names each statement of a cell reads and binds, going by its syntax alone."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.names import NAMESPACE_ATTRIBUTES

MAX_PARSED_LENGTH = 20_000  # a longer cell is pasted data; its words are taken as reads
MAX_EXCERPT_LENGTH = 240
ANY_NAME = "*"  # stands for every variable, in the reads of code such as eval(text)

_WORD = re.compile(r"[^\W\d]\w*")
_LOOKS_UP_NAMES = {"globals", "locals", "vars", "eval", "exec"}
_RUNS_ITS_BODY = {"time", "capture", "memwatch", "prun"}  # cell magics
_REBINDS_UNSEEN = {"run", "reset", "reset_selective", "store"}  # magics that may touch any variable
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
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass
class Statement:
    line: int
    excerpt: str
    reads: set[str] = field(default_factory=set)
    feeds: set[str] = field(default_factory=set)  # the reads that the bound values are made from
    consumes: set[str] = field(default_factory=set)  # the feeds that go in whole
    binds: set[str] = field(default_factory=set)  # names, and paths such as splits['train']
    deletes: set[str] = field(default_factory=set)
    deferred: set[str] = field(default_factory=set)  # globals of code that runs later


def analyse(source: Source) -> list[Statement]:
    if len(source.text) <= MAX_PARSED_LENGTH:
        try:
            return list(_statements(source, source.statements))
        except RecursionError:
            pass
    words = words_in(source.text)
    return [Statement(source.first_line, "", reads=words, deferred=words)]


def names_in_sql(text: str) -> set[str]:
    return words_in(text) if _SQL.search(text[:2000]) else set()


def words_in(text: str) -> set[str]:
    return set(_WORD.findall(text))


def root_name(path: str) -> str:
    """`fd` for `fd.data_train`."""
    word = _WORD.match(path)
    return word[0] if word else path


def _statements(source: Source, nodes: Iterable[ast.stmt]) -> Iterator[Statement]:
    for node in nodes:
        statement = Statement(source.typed_line(node.lineno), source.excerpt(node)[:MAX_EXCERPT_LENGTH])
        kind, name, argument = _magic(node.value) if isinstance(node, ast.Expr) else ("", "", "")
        if kind == "run_cell_magic" and name in _RUNS_ITS_BODY:
            yield from analyse(source.body())
        elif kind == "run_line_magic" and name == "time":
            yield from analyse(Source(argument, statement.line))
        elif isinstance(node, ast.With):
            for item in node.items:
                _visit(item, statement, frozenset(), later=False)
            yield statement
            yield from _statements(source, node.body)
        else:
            _visit(node, statement, frozenset(), later=False)
            if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
                ingredients = list(_ingredients(node.value, is_whole=True))
                statement.feeds = statement.reads.intersection(name for name, _ in ingredients)
                statement.consumes = statement.reads & {name for name, is_whole in ingredients if is_whole}
            yield statement


def _magic(node: ast.AST) -> tuple[str, str, str]:
    """The shell method, first argument and other arguments of a transformed magic or `!` line."""
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Call(func=ast.Name(id="get_ipython")), attr=method)):
            first, *rest = [str(arg.value) for arg in node.args if isinstance(arg, ast.Constant)] or [""]
            return method, first, "\n".join(rest)
    return "", "", ""


def _visit(node: ast.AST, found: Statement, local: frozenset[str], *, later: bool) -> None:
    """Adds the names in `node` to `found`. `later` is true inside code that may not run at once."""
    reads = found.deferred if later else found.reads
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.Name):
        if node.id not in local:
            changed = found.binds if isinstance(node.ctx, ast.Store) else found.deletes
            (reads if later or isinstance(node.ctx, ast.Load) else changed).add(node.id)
            if node.id in _LOOKS_UP_NAMES:
                reads.add(ANY_NAME)
        return
    if isinstance(node, ast.Constant) and type(node.value) is str:
        found.reads |= words_in(node.value)
        found.deferred |= names_in_sql(node.value)
        return
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        children = [ast.Name(node.target.id, ast.Load()), node.value]  # an array changes in place
    elif isinstance(node, (ast.Attribute, ast.Subscript)):
        if isinstance(node, ast.Attribute) and node.attr in NAMESPACE_ATTRIBUTES:
            reads.add(ANY_NAME)
        if not later and isinstance(node.ctx, ast.Store) and _is_path(node):
            found.binds.add(ast.unparse(node))
    elif isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        if not later and not isinstance(node, ast.Lambda):
            found.binds.add(node.name)
        if not isinstance(node, ast.ClassDef):
            local |= _locals_of(node)
        later = True
    elif isinstance(node, _COMPREHENSIONS):
        _visit(node.generators[0].iter, found, local, later=later)
        local |= {name for loop in node.generators for name in _stored(loop.target)}
        later = later or isinstance(node, ast.GeneratorExp)
    elif isinstance(node, ast.alias) and not later:
        found.binds.add(node.asname or root_name(node.name))
    elif isinstance(node, ast.Call):
        if isinstance(node.func, ast.Name) and node.func.id == "vars" and node.args:
            children = node.args  # an object's attributes
        method, name, _ = _magic(node)
        if name == "memwatch":  # asking about a variable doesn't count as using it
            return
        if method and name in _REBINDS_UNSEEN:
            reads.add(ANY_NAME)
    for child in children:
        _visit(child, found, local, later=later)


def _is_path(node: ast.expr) -> bool:
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, ast.Constant) and _is_path(node.value)
    return _is_path(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def _stored(node: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def _locals_of(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> set[str]:
    names = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    declared_global: set[str] = set()
    pending: list[ast.AST] = list(function.body) if isinstance(function.body, list) else []
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Global):
            declared_global.update(node.names)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif not isinstance(node, (*_FUNCTIONS, *_COMPREHENSIONS, ast.ClassDef)):
            pending.extend(ast.iter_child_nodes(node))
    return names - declared_global


def _ingredients(node: ast.AST, *, is_whole: bool) -> Iterator[tuple[str, bool]]:
    """Yields each name whose data (not just its shape) goes into a value, and whether all the data does."""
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
