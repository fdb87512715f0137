"""`jupyter memwatch`."""

from __future__ import annotations

import _thread
import argparse
import io
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from jupyter_memwatch.errors import Refusal

BAD_USE = 2


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(sys.argv[1:] if argv is None else list(argv))
    command = options.pop("command")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a CI log may be ASCII
    sys.unraisablehook = partial(_resend_interrupt, sys.unraisablehook)
    try:
        code = _crash() if command == "crash" else _call(command, options)
        print(end="", flush=True)
    except Refusal as refusal:
        print(f"jupyter memwatch: {refusal}", file=sys.stderr)
        return BAD_USE
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        sys.stdout = sys.stderr = io.StringIO()  # or Python would flush them again as it exits
        return 141
    return code


def _resend_interrupt(report: Callable[..., object], lost: sys.UnraisableHookArgs) -> None:
    if lost.exc_type is not KeyboardInterrupt:
        report(lost)
    else:  # Python drops a Ctrl-C that lands in a finalizer
        threading.Timer(0.1, _thread.interrupt_main).start()


def _parse(words: list[str]) -> dict[str, Any]:
    parser = _parser()
    if words[:1] != ["run"]:
        return vars(parser.parse_args(words))
    at = words.index("--") if "--" in words else len(words)
    (options, unknown), rest = parser.parse_known_args(words[:at]), words[at + 1 :]
    if unknown:
        parser.error(
            f"run has no {unknown[0]}. A script's own arguments go after --, as in: job.py -- --fast"
        )
    if options.path is None and not rest:
        parser.error("run needs a notebook or a script")
    if options.path is None:
        return vars(options) | {"path": rest[0], "arguments": rest[1:] or None}
    return vars(options) | {"arguments": rest if "--" in words else None}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jupyter memwatch", description="The memory of notebooks.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("crash", help="show the record of the last watched kernel that died")
    commands.add_parser("kernels", help="list your kernels on this machine, with their memory and idle time")
    add = partial(commands.add_parser, allow_abbrev=False)
    run = add("run", help="run a notebook or a script without changing it, and show its memory")
    run.usage = "%(prog)s [OPTIONS] NOTEBOOK\n       %(prog)s [OPTIONS] SCRIPT [-- ARGS]"
    run.epilog = "Exits with 1 for a failed cell or dead kernel, 2 for bad use, 3 for a peak over the budget."
    slim = add("slim", help="write a copy of a notebook that needs less memory, and prove it by running both")
    slim.epilog = "Runs the notebook several times, confined and seeded. Exit codes are as for run."
    compare = add("compare", help="run two versions of a notebook, and show their peaks and what differs")
    compare.epilog = "Exits with 0 if the results are the same, 4 if not, 1 for a failed cell, 2 for bad use."
    run.add_argument("path", nargs="?", metavar="FILE", help="a notebook, or a script to run as python would")
    slim.add_argument("path", type=Path, metavar="NOTEBOOK")
    for one in (run, slim, compare):
        one.add_argument("--kernel", metavar="NAME", help="the kernelspec to use, in place of the notebook's")
    for one in (run, slim):
        one.add_argument("--budget", metavar="SIZE", help="the highest peak allowed, like 4GB, 4GiB or 90%%")
    run.add_argument("--budget-total", metavar="SIZE", help="the same, with the kernel's child processes")
    run.add_argument("--budget-vram", metavar="SIZE", help="the same, for the live tensors on any one GPU")
    run.add_argument("--overflow", action="store_true", help="put what doesn't fit in RAM on disk")
    run.add_argument("--overflow-dir", metavar="DIR", help="the same, on this folder's disk")
    run.add_argument("--output", type=Path, metavar="FILE", help="save the executed notebook")
    slim.add_argument("--output", type=Path, metavar="FILE", required=True, help="where the copy goes")
    slim.add_argument("--runs", type=int, default=12, metavar="N", help="run it at most N times (default 12)")
    compare.add_argument("first", type=Path, metavar="BEFORE", help="both run from this notebook's folder")
    compare.add_argument("second", type=Path, metavar="AFTER")
    for one in (run, compare):
        one.add_argument("--report", type=Path, metavar="FILE", help="also write FILE.html or FILE.json")
    unconfined = "let every run reach the network and write outside the notebook's folder"
    for one in (slim, compare):
        one.add_argument("--exact", action="store_true", help="everything must be equal bit for bit")
        one.add_argument("--tolerance", metavar="R", help="accept numbers up to a relative error, like 0.001")
        one.add_argument("--unconfined", action="store_true", help=unconfined)
    return parser


def _crash() -> int:
    from jupyter_memwatch.recorder.crash import last_crash
    from jupyter_memwatch.report.crash import crash_card, no_crash

    crash = last_crash()
    print((crash_card(crash) if crash else no_crash("this user")).text)
    return 0


def _call(command: str, options: dict[str, object]) -> int:
    """Call the function that has the command's name, in the module of that name."""
    try:
        return int(getattr(import_module(f"{__name__}.{command}"), command)(**options))
    except ModuleNotFoundError as error:
        remedy = "Install it with: pip install nbclient ipykernel numpy"
        raise Refusal(f"{command} needs {error.name}. {remedy}") from None
