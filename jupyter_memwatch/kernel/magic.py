"""`%memwatch` and `%%memwatch`: parse the line, and show the answer."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.kernel.output import show
from jupyter_memwatch.kernel.session import Session
from jupyter_memwatch.report import cards, tables

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


def register(shell: InteractiveShell) -> None:
    session = Session.of(shell)

    @no_var_expand
    def memwatch(line: str, cell: str | None = None) -> Any:
        """Watch RAM and VRAM, find what wastes them, and get the memory back.

        %memwatch                       start watching, and show the live widget
        %memwatch on | off              start without a widget | stop and remove every hook
        %memwatch cells | vars | advice a table
        %memwatch why NAME              where it was made, and what keeps it alive
        %memwatch free [NAME ...]       delete variables, or with none only history and caches
        %memwatch float32 NAME ... [--force]   convert float64 data, unless that damages it
        %memwatch compact NAME ...      copy slices out of the parent that they pin
        %memwatch spill NAME ... [--dir DIR]   move arrays to disk, as memory maps
        %memwatch guard [SIZE | off]    interrupt a cell that grows past SIZE (default 90%)
        %memwatch crash                 the record of this notebook's last kernel that died
        %memwatch report FILE           write a self-contained .html page or a .json snapshot
        %%memwatch [-f FUNC]            this cell by statement, or FUNC by line

        NAME is a variable or a path into one: X, fd.data_train, splits['train set'], parts[3].
        SIZE is like 4GB, 4GiB or 90%.
        """
        __tracebackhide__ = True
        try:
            if cell is None:
                _dispatch(session, line)
                return None
            from jupyter_memwatch.kernel.profile import profile_cell

            return profile_cell(session, line, cell)
        except Refusal as refusal:
            message = str(refusal)
        # Raised out here: a chained refusal's frames would keep the user's data alive.
        raise UsageError(message)

    shell.register_magic_function(memwatch, "line_cell")
    if session.unloaded_during == shell.execution_count:  # that was the first half of %reload_ext
        session.start()


def unregister(shell: InteractiveShell) -> None:
    session = Session.of(shell)
    session.unloaded_during = shell.execution_count if session.watching else None
    session.stop()


def _dispatch(session: Session, line: str) -> None:
    command, arguments = [*line.strip().split(maxsplit=1), "", ""][:2]
    if command.startswith("#"):
        command, arguments = "", ""
    if command in _WITH_ARGUMENTS:
        _WITH_ARGUMENTS[command](session, arguments)
    elif command not in _BARE:
        commands = [name for name in (*_BARE, *_WITH_ARGUMENTS) if name]
        nearest = difflib.get_close_matches(command[:20].lower(), commands, n=1)
        hint = f"Did you mean `%memwatch {nearest[0]}`? " if nearest else ""
        raise Refusal(
            f"%memwatch has no subcommand {command[:40]!r}. {hint}"
            f"Type `%memwatch` alone or with one of: {', '.join(commands)}."
        )
    elif _without_comment(arguments):
        raise Refusal(f"{command} takes no arguments. Type `%memwatch {command}`.")
    else:
        _BARE[command](session)


def _without_comment(arguments: str) -> str:
    return f" {arguments}".partition(" #")[0].strip()


def _watch(session: Session) -> None:
    session.start()
    if hasattr(session.shell, "kernel"):
        from jupyter_memwatch.kernel.widget import LiveDisplay

        session.rescan()
        LiveDisplay(session)
    else:
        show(cards.summary(session.snapshot()))


def _off(session: Session) -> None:
    session.stop()
    session.declined = True


def _crash(session: Session) -> None:
    from jupyter_memwatch.recorder.crash import last_crash

    known = session.notebook or session.kernel_id
    crash = last_crash(notebook=session.notebook, kernel_id=session.kernel_id)
    show(cards.crash_card(crash) if crash else cards.no_crash("this notebook" if known else "this user"))


def _guard(session: Session, arguments: str) -> None:
    size = _without_comment(arguments) or "90%"
    print(session.guard(None if size.lower() == "off" else size).message)


def _report(session: Session, arguments: str) -> None:
    from jupyter_memwatch.report import files

    name = arguments if arguments.endswith(("'", '"')) else _without_comment(arguments)
    if len(name) > 1 and name[0] == name[-1] and name[0] in "'\"":
        name = name[1:-1]
    path = files.check_destination(Path(name))
    files.write(path, session.snapshot() if files.is_json(path) else session.history())
    print(f"Wrote {path}")


def _inspect(command: str, session: Session, arguments: str) -> None:
    print(cards.outcome_text(session.run(command, arguments)))


_BARE: dict[str, Callable[[Session], None]] = {
    "": _watch,
    "on": Session.start,
    "off": _off,
    "cells": lambda session: show(tables.cells(session.snapshot(rescan=False))),
    "vars": lambda session: show(tables.variables(session.snapshot())),
    "advice": lambda session: show(cards.findings_card(session.snapshot().findings)),
    "crash": _crash,
}
_WITH_ARGUMENTS: dict[str, Callable[[Session, str], None]] = {
    **{name: partial(_inspect, name) for name in ("why", "free", "float32", "compact", "spill")},
    "guard": _guard,
    "report": _report,
}
