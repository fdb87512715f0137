"""Runs a script as `python` would, a top-level statement at a time."""

from __future__ import annotations
import __future__

import ast
import atexit
import builtins
import json
import os
import sys
from collections.abc import Collection
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, ModuleType
from typing import NoReturn

from jupyter_memwatch import codec
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.script.apart import hide_our_threads, let_it_import_from, low_descriptors_taken
from jupyter_memwatch.script.orders import ANSWER, ORDERS, STEPS, Answer, Orders
from jupyter_memwatch.script.session import ScriptSession
from jupyter_memwatch.source.file_cells import FileCell, file_cells
from jupyter_memwatch.source.parse import quietly

_FUTURES = sum(getattr(__future__, name).compiler_flag for name in ("annotations", "barry_as_FLUFL"))
_INTERRUPTED = 130


def main(at_start: Collection[str]) -> None:
    """`at_start` names the modules that Python had imported before any of ours."""
    folder, sys.argv[:] = Path(sys.argv[1]), sys.argv[2:]
    path = os.path.join(os.getcwd(), sys.argv[0])  # noqa: PTH109, PTH118  (as Python spells it)
    _answer(folder, Answer())
    try:
        program = _compiled(path)
    except (SyntaxError, ValueError) as error:
        sys.excepthook(type(error), error.with_traceback(None), None)
        sys.exit(1)
    module = _main_module(path)
    with low_descriptors_taken():
        session = ScriptSession(module, path, [cell for cell, _ in program])
        _start(session, folder)
        ours = os.open(os.devnull, os.O_RDONLY)
    hide_our_threads()
    let_it_import_from(Path(path).resolve().parent, at_start)
    launcher, sys.modules["__main__"] = sys.modules["__main__"], module
    # It runs after the script's own threads and exit handlers, whose memory counts with the last statement.
    atexit.register(_finish, session, folder, ours, os.getpid())
    for cell, code in program:
        session.hooks.begin(cell)
        try:
            exec(code, vars(module))
        except SystemExit as ending:
            session.status = "error" if ending.code else "ok"
            raise
        except BaseException as error:  # noqa: BLE001
            _fail(session, error)
    del launcher


def _compiled(path: str) -> list[tuple[FileCell, CodeType]]:
    source = Path(path).read_bytes()
    flags = compile(source, path, "exec", dont_inherit=True).co_flags & _FUTURES  # with Python's own errors
    program: list[tuple[FileCell, CodeType]] = []
    with quietly(path):
        for cell in file_cells(decode_source(source), ast.parse(source, path)):
            # A string that starts a later piece would be taken for the docstring.
            is_text = bool(program) and isinstance(cell.nodes[0], ast.Expr)
            first = [ast.copy_location(ast.Pass(), cell.nodes[0])] * is_text
            tree = ast.Module([*first, *cell.nodes], [])
            program.append((cell, compile(tree, path, "exec", flags, dont_inherit=True)))
    return program


def _main_module(path: str) -> ModuleType:
    module = ModuleType("__main__")
    if "__annotations__" in vars(sys.modules["__main__"]):
        module.__annotations__ = {}
    vars(module).update(__builtins__=builtins, __file__=path, __loader__=SourceFileLoader("__main__", path))
    vars(module).update(dict.fromkeys({"__cached__"} & vars(sys.modules["__main__"]).keys()))
    return module


def _start(session: ScriptSession, folder: Path) -> None:
    orders = codec.from_plain(Orders, json.loads((folder / ORDERS).read_bytes()))
    session.start()
    session.steps.log_to(str(folder / STEPS))
    try:
        if orders.overflow_folder:
            size = str(orders.overflow_budget or "")
            session.near_limit.overflow(size, orders.overflow_folder, for_whole_run=True)
    except Refusal as refusal:
        _answer(folder, Answer(refusal=str(refusal)))
        sys.exit(1)
    session.publish()
    _answer(folder, Answer(journal=str(session.recorder.journal.folder)))


def _finish(session: ScriptSession, folder: Path, ours: int, process: int) -> None:
    """If the descriptor `ours` was closed, so were those that we measure and record through."""
    if os.getpid() != process:  # a forked child inherits our exit handler
        return
    session.finish()
    try:
        os.fstat(ours)
    except OSError:
        _answer(folder, Answer(journal=str(session.recorder.journal.folder), is_whole=False))


def _answer(folder: Path, answer: Answer) -> None:
    (folder / ANSWER).write_text(codec.dumps(answer))


def _fail(session: ScriptSession, error: BaseException) -> NoReturn:
    """Report an uncaught error as Python does, without our frame."""
    trace = error.__traceback__ and error.__traceback__.tb_next
    vars(sys).update(last_type=type(error), last_value=error.with_traceback(trace), last_traceback=trace)
    sys.excepthook(type(error), error, trace)
    is_interrupt = isinstance(error, KeyboardInterrupt)
    session.hooks.close_cell("interrupted" if is_interrupt else "error", error)
    sys.exit(_INTERRUPTED if is_interrupt else 1)
