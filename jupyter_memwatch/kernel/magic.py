"""`%memwatch` and `%%memwatch`: parse the line, and show the answer."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import no_var_expand
from IPython.display import display

from jupyter_memwatch.collector import no_collection
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.fixes import FIXES
from jupyter_memwatch.fixes.arguments import split_options, unquoted
from jupyter_memwatch.kernel.session import Session
from jupyter_memwatch.messages import Update
from jupyter_memwatch.report import cards, tables
from jupyter_memwatch.report.crash import crash_card, no_crash
from jupyter_memwatch.report.markup import Rendered, paragraph, printable
from jupyter_memwatch.report.peak import peak_card

_HELP = """Watch RAM and VRAM, find what wastes them, and get the memory back.

{}

NAME is a variable or a path into one: X, fd.data_train, splits['train set'], parts[3].
SIZE is like 4GB, 4GiB or 90%."""


def register(shell: InteractiveShell) -> None:
    session = Session.of(shell)

    @no_var_expand
    def memwatch(line: str, cell: str | None = None) -> Any:
        __tracebackhide__ = True
        try:
            if cell is None:
                _dispatch(session, line)
                return None
            from jupyter_memwatch.kernel.profile import profile_cell

            return profile_cell(session, line, cell)
        except Refusal as refusal:
            message = printable(str(refusal))
        # Raised out here: a chained refusal's frames would keep the user's data alive.
        raise UsageError(message)

    memwatch.__doc__ = _help()
    shell.register_magic_function(memwatch, "line_cell")
    if session.unloaded_during == shell.execution_count:  # that was the first half of %reload_ext
        session.start()


def unregister(shell: InteractiveShell) -> None:
    session = Session.of(shell)
    session.unloaded_during = shell.execution_count if session.watching else None
    session.stop()


def _help() -> str:
    lines = [(f"%memwatch {name} {command.usage}", command.summary) for name, command in _COMMANDS.items()]
    lines.append(("%%memwatch [-f FUNC]", "this cell by statement, or FUNC by line"))
    return _HELP.format("\n".join(f"{usage:<45}{summary}" for usage, summary in lines))


def _dispatch(session: Session, line: str) -> None:
    name = re.split(r"[\s#]", line.strip(), maxsplit=1)[0]
    arguments = line.strip().removeprefix(name).strip()
    name = "help" if name in ("-h", "--help") else name
    if (command := _COMMANDS.get(name)) is None:
        names = list(filter(None, _COMMANDS))
        meant = {synonym: fix.name for fix in FIXES.values() for synonym in fix.synonyms}
        meant |= {one: one for one in names}
        nearest = difflib.get_close_matches(name[:20].lower(), meant, n=1)
        hint = f"Did you mean `%memwatch {meant[nearest[0]]}`? " if nearest else ""
        raise Refusal(
            f"%memwatch has no subcommand {name[:40]!r}. {hint}"
            f"Type `%memwatch` alone or with one of: {', '.join(names)}."
        )
    if not command.usage and _without_comment(arguments):
        raise Refusal(f"{name} takes no arguments. Type `%memwatch {name}`.")
    if shown := command.run(session, arguments):
        display(shown)


def _without_comment(arguments: str) -> str:
    return arguments.partition("#")[0].strip()


def _watch(session: Session, _arguments: str) -> Rendered | None:
    session.start()
    if not hasattr(session.shell, "kernel"):
        return cards.summary(session.snapshot())
    with no_collection():  # it would slow the import
        from jupyter_memwatch.kernel.widget import LiveDisplay

    session.rescan()
    LiveDisplay(session)
    return None


def _off(session: Session, _arguments: str) -> None:
    session.stop()
    session.declined = True


def _advice(session: Session, _arguments: str) -> Rendered:
    return cards.advice_card(session.snapshot(), session.advisor.account)


def _crash(session: Session, _arguments: str) -> Rendered:
    from jupyter_memwatch.recorder.crash import last_crash

    if crash := last_crash(notebook=session.notebook, kernel_id=session.kernel_id):
        return crash_card(crash)
    if not session.notebook and (other := last_crash()):  # papermill and its kin name no notebook
        whose = other.snapshot.notebook or "a kernel with no notebook"
        hint = f"`jupyter memwatch crash` shows the latest of any, which is that of {whose}."
        return paragraph(
            f"This kernel was not told its notebook, so it can't find that notebook's crash. {hint}"
        )
    return no_crash("this notebook" if session.notebook or session.kernel_id else "this user")


def _kernels(_session: Session, _arguments: str) -> Rendered:
    from jupyter_memwatch.recorder.census import Census, ask_their_servers
    from jupyter_memwatch.report.kernels import kernels_table

    return kernels_table(Census().take(ask_their_servers), os.getpid())


def _peak(session: Session, arguments: str) -> Rendered:
    number = _without_comment(arguments).strip("[]")
    if number and not (number.isdecimal() and len(number) < 10):
        raise Refusal("peak takes a cell's number, as in `%memwatch peak 3`, or nothing for the highest.")
    return peak_card(session.snapshot(rescan=False), int(number) if number else None, session.advisor.account)


def _guard(session: Session, arguments: str) -> None:
    size = (word for word in _without_comment(arguments).split() if word != "--hard")
    print(printable(session.near_limit.guard(" ".join(size)).message))
    session.publish()


def _overflow(session: Session, arguments: str) -> None:
    size, options = split_options(arguments, ["--dir"])
    print(printable(session.near_limit.overflow(" ".join(size), options.folder).message))
    session.publish()


def _report(session: Session, arguments: str) -> None:
    from jupyter_memwatch.report import files

    name = arguments if arguments.endswith(("'", '"')) else f" {arguments}".partition(" #")[0].strip()
    path = files.check_destination(Path(unquoted(name)))
    content = session.snapshot() if files.is_json(path) else session.history()
    plan = (
        session.faults.shield(session.advisor.planner.plan, content) if isinstance(content, Update) else None
    )
    files.write_report(path, content, [session.advisor.later.path()], plan=plan)
    print(f"Wrote {path}")


def _plan(session: Session, _arguments: str) -> Rendered:
    from jupyter_memwatch.report.plan import plan_card

    return plan_card(session.advisor.planner.plan(session.history()))


def _fix(name: str, session: Session, arguments: str) -> None:
    print(cards.outcome_text(session.run(name, arguments)))


class _Command(NamedTuple):
    usage: str  # of its arguments; empty if it takes none
    summary: str
    run: Callable[[Session, str], Rendered | None]


_COMMANDS = {
    "": _Command("", "start watching, and show the live widget", _watch),
    "on": _Command("", "start watching, with no output", lambda session, _: session.start()),
    "off": _Command("", "stop, and remove every hook", _off),
    "cells": _Command("", "memory by cell", lambda session, _: tables.cells(session.snapshot(rescan=False))),
    "vars": _Command("", "the large variables", lambda session, _: tables.variables(session.snapshot())),
    "advice": _Command("", "what is wasted, and how to get it back", _advice),
    "plan": _Command("", "the edits that would lower the peak of the next run", _plan),
    "peak": _Command("[N]", "the line that set the highest peak, or that of cell N", _peak),
    **{name: _Command(fix.usage, fix.summary, partial(_fix, name)) for name, fix in FIXES.items()},
    "guard": _Command("[SIZE | off]", "stop a cell that grows past SIZE (default 90%)", _guard),
    "overflow": _Command(
        "[SIZE | off] [--dir DIR]", "past SIZE of RAM (default 50%), use the disk", _overflow
    ),
    "kernels": _Command("", "all of your kernels, with their memory and idle time", _kernels),
    "crash": _Command("", "the record of this notebook's last kernel that died", _crash),
    "report": _Command("FILE", "write a self-contained .html page or a .json snapshot", _report),
    "help": _Command("", "this list", lambda *_: print(_help())),
}
