"""`jupyter memwatch run`: check the arguments, run the notebook, and judge the result."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import nbformat.reader
from nbformat import NotebookNode

from jupyter_memwatch import privacy
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.messages import Update
from jupyter_memwatch.model import Cell, Snapshot
from jupyter_memwatch.probes.limits import read_ram
from jupyter_memwatch.report import cards, files, tables
from jupyter_memwatch.report.crash import crash_card
from jupyter_memwatch.report.markup import printable, shorten
from jupyter_memwatch.report.peak import peak_cell
from jupyter_memwatch.runner.execution import Launch, execute
from jupyter_memwatch.text import format_size, parse_size

FAILED, OVER_BUDGET = 1, 3


def run(path: Path, budget: str | None, report: Path | None, *, budget_total: str | None = None) -> int:
    own_budget, total_budget = parse_budget(budget), parse_budget(budget_total)
    path, notebook = read_notebook(path)
    report = report and files.check_destination(report, path)
    execution = execute(notebook, Path(os.path.abspath(path)), Launch())  # noqa: PTH100  (keeps symlinks)
    history = execution.history
    snapshot = _snapshot(history)
    print(tables.cells(snapshot).text if snapshot.cells else "The notebook ran no code.")
    if history.status == "dead" and history.crash:
        print(f"\n{crash_card(history.crash).text}")
    elif snapshot.findings:
        print(f"\n{cards.findings_card(snapshot.findings).text}")
    if report is not None:
        files.write_report(report, snapshot if files.is_json(report) else history, [path])
        print(f"\nWrote {report}")
    if execution.failure:
        print(f"\n{printable(execution.failure)}", file=sys.stderr)
        return FAILED
    if (own_budget or total_budget) and not execution.watched_throughout:
        cause = "The notebook turns watching off, so the budget can't be checked"
        raise Refusal(f"{cause}. Remove `%memwatch off`.")
    return _judge(snapshot, own_budget, total_budget)


def parse_budget(text: str | None) -> int | None:
    return None if text is None else parse_size(text, read_ram().limit)


def read_notebook(path: Path) -> tuple[Path, NotebookNode]:
    """Return the path too, with its suffix added if that was left out, as `jupyter execute` allows."""
    path = path if path.exists() or path.suffix else path.with_suffix(".ipynb")
    try:
        # Not validated: Jupyter itself runs notebooks that break the schema in harmless ways.
        notebook: NotebookNode = nbformat.convert(nbformat.reader.reads(path.read_text("utf-8-sig")), 4)
        for cell in notebook.cells:
            if cell.cell_type == "code" and not isinstance(cell.get("source"), str):
                raise ValueError("a code cell has no source")
            privacy.learn(cell.source if cell.cell_type == "code" else "")
    except OSError as error:
        raise Refusal(f"Can't read {path}: {error.strerror}.") from None
    except Exception as error:  # noqa: BLE001  # nbformat raises whatever the odd JSON trips over
        cause = shorten(re.split(r"""\n|: ['"]""", str(error))[0], 160)  # it goes on to quote the file
        raise Refusal(f"{path} is not a valid notebook: {printable(cause)}") from None
    return path, notebook


def _snapshot(history: Update) -> Snapshot:
    if history.state is None:
        raise Refusal("The kernel left no record. Check that Jupyter's runtime folder can be written to.")
    return replace(history.state, cells=history.cells)


def _judge(snapshot: Snapshot, budget: int | None, total_budget: int | None) -> int:
    if not snapshot.cells:
        return 0
    own, where = _highest(snapshot.cells)
    print(f"\nThe peak was {format_size(own)}, in cell {where}{budget_verdict(own, budget, 'budget')}.")
    total, where = _highest([replace(cell, ram=cell.total or cell.ram) for cell in snapshot.cells])
    sentence = f"With child processes, the peak was {format_size(total)}, in cell {where}"
    if total_budget is not None:
        print(f"{sentence}{budget_verdict(total, total_budget, 'total budget')}.")
    elif budget is not None and own <= budget < total:
        print(f"{sentence}, which is past that budget. --budget-total counts them too.")
    elif total >= 1.1 * own:
        print(f"{sentence}.")
    is_over = (budget is not None and own > budget) or (total_budget is not None and total > total_budget)
    return OVER_BUDGET if is_over else 0


def _highest(cells: Sequence[Cell]) -> tuple[int, str]:
    return max(cell.ram.peak for cell in cells), tables.cell_label(peak_cell(cells))


def budget_verdict(peak: int, budget: int | None, name: str) -> str:
    if budget is None:
        return ""
    return f": {'over' if peak > budget else 'within'} the {name} of {format_size(budget)}"
