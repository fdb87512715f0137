"""Which names a piece of code may use, now or at any later time. When in doubt, it may."""

from __future__ import annotations

import ast
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from jupyter_memwatch.source.cell import Source

Function = ast.FunctionDef | ast.AsyncFunctionDef

Node = TypeVar("Node", bound=ast.AST)
Answer = TypeVar("Answer")

EVERY_NAME = "*"
COMPUTED_NAME = "?"  # text that is built at run time is evaluated among the variables

WORD = re.compile(r"[^\W\d]\w*")
_FILE_NAME = re.compile(
    r"\S*\.(csv|tsv|txt|json|jsonl|parquet|pq|feather|npy|npz|pkl|h5|hdf5|nc|zip|gz|png|jpe?g|pt|xlsx?)"
)
_NAMESPACE_FUNCTIONS = {"globals", "locals", "eval", "exec", "get_ipython", "breakpoint", "__main__"}
NAMESPACE_ATTRIBUTES = {
    *("f_locals", "f_globals", "__globals__", "user_ns", "user_global_ns", "dump_session", "dump_module"),
    *("get_objects", "get_referrers", "getmodule", "_getframe", "currentframe"),
}
_REACH_EVERY_NAME = _NAMESPACE_FUNCTIONS | NAMESPACE_ATTRIBUTES | {"vars", "modules"}
_SHELL_RUNS_CODE = ("run", "ex", "ev", "safe_", "user_", "magic", "ns_")  # or gives its namespace
_IMPORTERS = {"__import__", "import_module"}
_EVALUATORS = {"query", "eval", "sql", "execute"}  # pandas, polars and DuckDB look up the caller's variables
_ADDRESSES = {"ctypes", "data_ptr", "__array_interface__"}  # a bare pointer does not keep its array alive
_HARMLESS_MAGICS = {
    *("time", "timeit", "prun", "memit", "matplotlib", "load_ext", "reload_ext", "autoreload"),
    *("config", "env", "pip", "conda", "cd", "pwd", "ls", "bash", "sh", "html", "markdown", "writefile"),
    *("sql", "pinfo", "pinfo2", "capture", "tensorboard"),
}
_SHOWS_TEXT = {"print", "title", "suptitle", "xlabel", "ylabel", "set_title", "set_xlabel", "set_ylabel"}
_CONSUMERS = {"sum", "list", "tuple", "set", "dict", "sorted", "min", "max", "any", "all", "join", "concat"}


@dataclass
class Uses:
    now: set[str] = field(default_factory=set)
    later: set[str] = field(default_factory=set)  # by functions, generators and strings that it makes

    def add(self, other: Uses) -> None:
        self.now |= other.now
        self.later |= other.later


def once_for_each_node(question: Callable[[Node], Answer]) -> Callable[[Node], Answer]:
    """Keep the answer on the node, since every card reads the whole notebook. Callers must not change it."""

    def remembered(node: Node) -> Answer:
        answers: dict[object, Answer] = vars(node).setdefault("answers", {})
        if question not in answers:
            answers[question] = question(node)
        return answers[question]

    return remembered


all_nodes = once_for_each_node(lambda node: list(ast.walk(node)))


def uses(*nodes: ast.AST | None) -> Uses:
    found = Uses()
    for node in filter(None, nodes):
        found.add(_uses_of(node))
    return found


@once_for_each_node
def _uses_of(node: ast.AST) -> Uses:
    _visit(node, found := Uses())
    return found


@once_for_each_node
def free_uses(function: Function | ast.Lambda) -> Uses:
    """Return what a call uses of the scopes around the function."""
    body = function.body if isinstance(function.body, list) else [function.body]
    inside, declared = uses(*body), outer_names(function)
    local = (parameters(function) | stored(*body)) - declared
    return Uses(inside.now - local, (inside.later - local) | declared)


@once_for_each_node
def outer_names(function: ast.AST) -> set[str]:
    declarations = (node for node in ast.walk(function) if isinstance(node, ast.Global | ast.Nonlocal))
    return {name for node in declarations for name in node.names}


def parameters(function: Function | ast.Lambda) -> set[str]:
    spec = function.args
    every = (*spec.posonlyargs, *spec.args, *spec.kwonlyargs, spec.vararg, spec.kwarg)
    return {one.arg for one in every if one}


def words(text: str) -> set[str]:
    return set(WORD.findall(unicodedata.normalize("NFKC", text)))


def may_use(code: str) -> set[str]:
    """Return what code that can't be parsed may use."""
    found = words(code)
    return {EVERY_NAME} if found & _REACH_EVERY_NAME else found


def called_name(node: ast.AST) -> str:
    """Return the last part of what a call calls: fit for model.fit(X)."""
    if not isinstance(node, ast.Call):
        return ""
    return getattr(node.func, "attr", "") or getattr(node.func, "id", "")


def calls_in(node: ast.AST, *names: str) -> list[ast.Call]:
    return [one for one in all_nodes(node) if isinstance(one, ast.Call) and called_name(one) in names]


def keyword(call: ast.Call, *names: str) -> ast.expr | None:
    return next((one.value for one in call.keywords if one.arg in names), None)


def argument(call: ast.Call, position: int, *names: str) -> ast.expr | None:
    return keyword(call, *names) or next(iter(call.args[position : position + 1]), None)


def receiver(call: ast.Call) -> ast.expr | None:
    return call.func.value if isinstance(call.func, ast.Attribute) else None


def timed(node: ast.AST) -> list[ast.stmt]:
    """Return the statements that `%time` runs."""
    if isinstance(node, ast.Expr) and (magic := magic_of(node.value)) and magic[0] == "time":
        return Source(magic[1]).statements
    return []


def stored(*nodes: ast.AST) -> set[str]:
    """Return the names that this code may bind or delete in its own scope."""
    return set().union(*map(_stored_by, nodes))


@once_for_each_node
def _stored_by(outer: ast.AST) -> set[str]:
    found: set[str] = set()
    for node in own_nodes([outer]):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.alias):
            found.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, Function | ast.ClassDef | ast.ExceptHandler | ast.MatchAs | ast.MatchStar):
            found.add(node.name or "")
        else:
            found |= stored(*timed(node))
    return found - {""}


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes and all under them, except loop variables and what functions and classes hold."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from own_nodes([node.iter, *node.ifs])
        elif not isinstance(node, Function | ast.Lambda | ast.ClassDef):
            yield from own_nodes(ast.iter_child_nodes(node))


def surely_run(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the parts of a simple statement that are evaluated whenever it runs, the outermost first."""
    yield node
    for child in surely_run_children(node):
        yield from surely_run(child)


def surely_run_children(node: ast.AST) -> Iterable[ast.AST]:
    """Count a comprehension with no filter as run: had it been empty, it would have taken no memory."""
    match node:
        case ast.IfExp(test=first) | ast.BoolOp(values=[first, *_]) | ast.Assert(test=first):
            return [first]
        case ast.Compare(left=left, comparators=[right, *_]):
            return [left, right]
        case ast.Lambda():
            return []
        case ast.GeneratorExp(generators=[loop, *_]):
            return [loop.iter]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() if any(one.ifs for one in node.generators):
            return [node.generators[0].iter]
    return ast.iter_child_nodes(node)


def _visit(node: ast.AST, found: Uses) -> None:
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    match node:
        case ast.Name(id=name, ctx=ast.Load() | ast.Del()):
            found.now.add(EVERY_NAME if name in _NAMESPACE_FUNCTIONS else name)
            if name in _NAMESPACE_FUNCTIONS - {"breakpoint"}:  # what it gives may be kept, and used later
                found.later.add(EVERY_NAME)
        case ast.AugAssign(target=ast.Name(id=name)):
            found.now.add(name)
        case ast.Constant(value=str(text)) if not _FILE_NAME.fullmatch(text):
            found.later |= {EVERY_NAME} if text == "__main__" else words(text.strip("_") and text)
        case ast.Compare(left=ast.Name(id="__name__"), comparators=[ast.Constant()]):
            children = ()
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[ast.Attribute(ast.Name(), "modules")]):
            children = [node.left, *ast.iter_child_nodes(node.comparators[0])]
        case ast.Expr(value=ast.Constant()):
            children = ()
        case ast.Subscript(value=owner) | ast.Starred(owner) | ast.Compare(comparators=[owner]) if (
            _is_namespace(owner)
        ):
            found.now.add(EVERY_NAME)
            children = [child for child in children if child is not owner]
        case ast.Subscript(slice=ast.Constant()):
            children = [node.value]
        case ast.alias(name="__main__") | ast.ImportFrom(module="__main__"):
            found.later.add(EVERY_NAME)
        case ast.Attribute(attr=name) | ast.alias(name=name) if name in (*NAMESPACE_ATTRIBUTES, "modules"):
            found.later.add(EVERY_NAME)
        case ast.Attribute(ast.Call(ast.Name("get_ipython")), name) if not name.startswith(_SHELL_RUNS_CODE):
            found.now.add(EVERY_NAME)
            children = ()
        case ast.alias(name=name, asname=str()) if name in _NAMESPACE_FUNCTIONS:
            found.later.add(EVERY_NAME)
        case ast.Attribute(attr=name) if name in _EVALUATORS:  # calls with plain text never get here
            found.later.add(COMPUTED_NAME)
        case ast.Attribute(attr=name) if name in _ADDRESSES:
            found.later |= uses(node.value).now
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            free = free_uses(node)
            found.later |= free.now | free.later
            children = [node.args, *getattr(node, "decorator_list", ())]
            found.add(uses(getattr(node, "returns", None)))
        case ast.ListComp() | ast.SetComp() | ast.DictComp():
            inside = uses(*children)
            found.add(Uses(inside.now - stored(*(loop.target for loop in node.generators)), inside.later))
            children = [node.generators[0].iter]  # it is evaluated outside
        case ast.GeneratorExp():
            targets = stored(*(loop.target for loop in node.generators))
            found.later |= uses(*ast.iter_child_nodes(node)).now - targets
        case ast.Call():
            children = _visit_call(node, found)
    for child in children:
        _visit(child, found)


def _visit_call(call: ast.Call, found: Uses) -> Iterable[ast.AST]:
    """Return the parts that are left to visit."""
    name = called_name(call)
    if magic := magic_of(call):
        _visit_magic(*magic, found)
        return ()
    if name in ("vars", "dir") and not call.args:
        found.now.add(EVERY_NAME)
    if name in ("vars", "locals") and not call.args:  # at the top level these are globals()
        found.later.add(EVERY_NAME)
    if name in ("ref", "proxy", "finalize", "id", "getrefcount"):  # these keep or count without holding
        found.later |= uses(*call.args).now
    arguments: list[ast.AST] = [*call.args, *call.keywords]
    if name in ("get", "pop", *_CONSUMERS):  # these keep nothing of the namespace for later
        owner = receiver(call) if name in ("get", "pop") else argument(call, 0)
        if owner and _is_namespace(owner):
            found.now.add(EVERY_NAME)
            return [one for one in arguments if one is not owner]
    if name in _IMPORTERS and not all(isinstance(one, ast.Constant) for one in call.args):
        found.later.add(EVERY_NAME)
    if isinstance(call.func, ast.Attribute):
        texts = call.args[:1] or [one.value for one in call.keywords]
        is_plain_text = name in _EVALUATORS and all(isinstance(one, ast.Constant) for one in texts)
        if is_plain_text or name == "modules":  # a torch model's, where sys.modules is never called
            return [call.func.value, *arguments]
    if name in _SHOWS_TEXT:
        parts = (
            part for one in call.args for part in (one.values if isinstance(one, ast.JoinedStr) else [one])
        )
        return [call.func, *call.keywords, *(part for part in parts if not isinstance(part, ast.Constant))]
    if name in _CONSUMERS and call.args and isinstance(call.args[0], ast.GeneratorExp):
        return [call.func, *ast.iter_child_nodes(call.args[0]), *call.args[1:], *call.keywords]
    return ast.iter_child_nodes(call)


def _is_namespace(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node) in ("globals()", "locals()", "vars()")


def _visit_magic(name: str, text: str, found: Uses) -> None:
    if name == "time" and (statements := Source(text).statements):
        found.add(uses(*statements))
    elif name == "memwatch":  # it keeps nothing for later
        found.add(uses(*Source(text.partition("\n")[2]).statements))
        found.now |= words(text.partition("\n")[0])
    elif name in _HARMLESS_MAGICS:
        found.later |= may_use(text)
    elif name in ("who", "whos", "who_ls", "store", "reset", "xdel", "reset_selective", "debug"):
        found.now.add(EVERY_NAME)
    else:
        found.later.add(EVERY_NAME)


def magic_of(node: ast.AST) -> tuple[str, str] | None:
    """Return the name and text of what IPython has turned into a call. A shell command is named sh."""
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Call(func=ast.Name(id="get_ipython")), attr=method)):
            texts = [one.value for one in node.args if isinstance(one, ast.Constant)]
            strings = [text for text in texts if isinstance(text, str)]
            if strings and len(strings) == len(node.args):
                if method in ("system", "getoutput"):
                    return "sh", strings[0]
                if method in ("run_line_magic", "run_cell_magic"):
                    return strings[0], "\n".join(strings[1:])
    return None
