"""`%%memwatch`: run a cell, and measure each of its statements."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType
from typing import TYPE_CHECKING, Any

from IPython.display import display

from jupyter_memwatch import privacy
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.kernel.session import Session
from jupyter_memwatch.report import tables
from jupyter_memwatch.report.markup import paragraph, stack
from jupyter_memwatch.report.tables import LineCost
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.statements import analyse, root_name

if TYPE_CHECKING:
    from jupyter_memwatch.kernel.line_trace import LineTrace

_MAX_ARGUMENTS_LENGTH = 1000
_ARGUMENTS = re.compile(r"(?:-f\s+[^\W\d][\w.]*)?")


def profile_cell(session: Session, arguments: str, text: str) -> object:
    """Returns the value of a closing expression, as the cell would without the magic."""
    __tracebackhide__ = True
    shell = session.shell
    privacy.learn(text)
    outer = session.hooks.source
    source = Source(text, outer.body().first_line if outer else 2)
    wanted = _function_name(arguments, source, shell.user_ns)
    program = _compile(session, source)
    trace = _line_trace(session) if wanted else None
    costs: list[LineCost] = []
    value = None
    try:
        for node, code in program:
            costs.append(LineCost(source.typed_line(node.lineno), source.excerpt(node)))
            with ExitStack() as measuring:
                measuring.enter_context(session.hooks.statement(costs[-1].line))
                measuring.enter_context(_measured(session, costs[-1]))
                if trace:
                    if function := _code_of(wanted, shell.user_ns):  # the cell may be about to define it
                        trace.follow(function)
                    measuring.enter_context(trace)
                value = eval(code, shell.user_global_ns, shell.user_ns)
    finally:
        by_function = [tables.lines(lines, title=title) for title, lines in trace.results()] if trace else []
        if trace and not by_function:
            by_function = [paragraph(f"The cell never called {wanted} on its own thread.")]
        if costs:
            display(stack(tables.lines(costs), *by_function, gap="\n\n"))
    return None if text.rstrip().endswith(";") else value


@contextmanager
def _measured(session: Session, cost: LineCost) -> Iterator[None]:
    try:
        with session.measure() as span:
            yield
    finally:
        cost.add(span)


def _line_trace(session: Session) -> LineTrace:
    from jupyter_memwatch.kernel.line_trace import LineTrace  # memory-profiler is slow to import

    return LineTrace(session.measure)


def _function_name(arguments: str, source: Source, namespace: dict[str, Any]) -> str:
    """The FUNC of `-f FUNC`, or "" without the flag."""
    arguments = arguments.partition("#")[0].strip()
    if len(arguments) > _MAX_ARGUMENTS_LENGTH or not _ARGUMENTS.fullmatch(arguments):
        raise Refusal("Type `%%memwatch` alone, or `%%memwatch -f FUNC` to go inside a function by line.")
    name = arguments.removeprefix("-f").strip()
    bound_here = {path for statement in analyse(source) for path in statement.binds}
    if name and root_name(name) not in bound_here and _code_of(name, namespace) is None:
        raise Refusal(
            f"{name} is not a function written in Python. Define or import it, above or in this cell, "
            "and name it like `-f load` or `-f Loader.read`."
        )
    return name


def _code_of(name: str, namespace: dict[str, Any]) -> CodeType | None:
    first, *attributes = name.split(".")
    found = namespace.get(first)
    for attribute in attributes:
        found = inspect.getattr_static(found, attribute, None)
    if isinstance(found, property | classmethod):
        found = found.fget if isinstance(found, property) else found.__func__
    code = getattr(inspect.unwrap(found), "__code__", None) if callable(found) else None
    return code if isinstance(code, CodeType) else None


def _compile(session: Session, source: Source) -> list[tuple[ast.stmt, CodeType]]:
    __tracebackhide__ = True
    shell: Any = session.shell
    python = shell.transform_cell(source.text)
    filename = shell.compile.cache(python, raw_code=source.text)
    nodes = shell.transform_ast(shell.compile.ast_parse(python, filename=filename)).body
    program = []
    for node in nodes:
        with shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
            if node is nodes[-1] and isinstance(node, ast.Expr):
                code = shell.compile(ast.Expression(node.value), filename, "eval")
            else:
                code = shell.compile(ast.Module([node], []), filename, "exec")
        if code.co_flags & inspect.CO_COROUTINE:
            raise Refusal("A cell magic can't await. Run the cell without it, then type `%memwatch cells`.")
        program.append((node, code))
    return program
