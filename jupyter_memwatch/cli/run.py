"""`jupyter memwatch run`: check the arguments, run the notebook or the script, and say what it took."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from importlib.util import decode_source
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat

from jupyter_memwatch import privacy
from jupyter_memwatch.cli import BAD_USE
from jupyter_memwatch.cli.budgets import Budgets
from jupyter_memwatch.cli.notebooks import is_script, read_notebook
from jupyter_memwatch.errors import Faults, Refusal
from jupyter_memwatch.messages import Plan
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.model import users_cells
from jupyter_memwatch.near_limit import no_overflow
from jupyter_memwatch.overflow import library
from jupyter_memwatch.overflow.folder import choose_folder
from jupyter_memwatch.plan.make import make_plan
from jupyter_memwatch.probes.limits import read_ram
from jupyter_memwatch.report import cards, files, tables
from jupyter_memwatch.report.crash import crash_card
from jupyter_memwatch.report.failure import offers_overflow
from jupyter_memwatch.report.markup import printable
from jupyter_memwatch.report.page import without_plan_command
from jupyter_memwatch.report.plan import edits_card
from jupyter_memwatch.report.script import plan_for_script
from jupyter_memwatch.runner.execution import Execution, Launch, Overflow, execute
from jupyter_memwatch.runner.script import execute_script
from jupyter_memwatch.runner.step_file import read_steps
from jupyter_memwatch.runner.trial import may_stop
from jupyter_memwatch.runner.trials import code_cells
from jupyter_memwatch.script.orders import STEPS
from jupyter_memwatch.source.file_cells import file_cells
from jupyter_memwatch.source.parse import parse
from jupyter_memwatch.source.script import CodeCell, Script
from jupyter_memwatch.text import overflow_command

FAILED = 1

_LEAST_BUDGET = 10**6
_SESSION = "__import__('jupyter_memwatch.kernel.session', fromlist=['_']).Session.of(get_ipython())"


@dataclass(frozen=True)
class _Ran:
    path: Path
    execution: Execution
    plan: Plan | None
    rerun: str  # the command, with overflow


def run(
    path: str,
    budget: str | None,
    report: Path | None,
    *,
    arguments: Sequence[str] | None = None,
    budget_total: str | None = None,
    budget_vram: str | None = None,
    overflow: bool = False,
    overflow_dir: str | None = None,
    output: Path | None = None,
    kernel: str | None = None,
) -> int:
    """`path` is as it was typed, which a script's `sys.argv` shows. `arguments` are None with no `--`."""
    budgets, file = Budgets(budget, budget_total, budget_vram), Path(path)
    wants_disk = overflow or overflow_dir is not None
    launch = Launch(kernel=kernel, overflow=_overflow(overflow_dir, budgets) if wants_disk else None)
    report = report and files.check_destination(report, *[file] * file.exists())
    as_script = is_script(file) or (arguments is not None and file.suffix == ".py")
    if as_script and output:
        raise Refusal(
            "--output saves an executed notebook, and this is a script. Redirect its output instead."
        )
    if arguments and not as_script:
        raise Refusal(f"What follows -- is for a script, and {path} is a notebook.")
    with TemporaryDirectory() as folder:
        steps = Path(folder, STEPS)
        steps.touch()
        if as_script:
            ran = _run_script(path, arguments or (), launch, steps)
        else:
            ran = _run_notebook(file, output, launch, steps)
    with redirect_stdout(sys.stderr if as_script else sys.stdout):  # a script's own output stays as it was
        _summarise(ran, report)
        if ran.execution.failure:
            return _failed(ran, has_overflow=wants_disk)
        if as_script and not ran.execution.watched_throughout:
            print("\nThe script closed our files, so what it did after that is missing here.")
            return BAD_USE if budgets else 0
        if budgets and not ran.execution.watched_throughout:
            cause = "The notebook turns watching off, so the budget can't be checked"
            raise Refusal(f"{cause}. Remove `%memwatch off`.")
        return budgets.judge(ran.execution.history)


def offer_overflow(command: str, purpose: str) -> None:
    if library.is_possible():
        print(printable(f"{purpose}, with the disk's help:\n    {command}"), file=sys.stderr)


def _overflow(folder: str | None, budgets: Budgets) -> Overflow:
    """A budget counts libraries too, so it takes the place of the limit."""
    try:
        library.check_system()
        folder = choose_folder(folder)
    except library.Unavailable as error:
        raise no_overflow(error) from None
    budget = budgets.own or budgets.total
    if budget is None or budget >= (read_ram().limit or 0):
        return Overflow(folder)
    return Overflow(folder, max(budget // 2, _LEAST_BUDGET))


def _run_notebook(path: Path, output: Path | None, launch: Launch, steps: Path) -> _Ran:
    path, notebook = read_notebook(path, launch.kernel)
    output = output and files.check_destination(output, path, suffixes=[".ipynb"])
    for cell in code_cells(notebook):  # or cells after a failure would keep an earlier run's outputs
        cell.update(outputs=[], execution_count=None)
    launch = replace(launch, first=f"{_SESSION}.steps.log_to({str(steps)!r})")
    execution = execute(notebook, Path(os.path.abspath(path)), launch)  # noqa: PTH100  (keeps symlinks)
    if output is not None:
        files.write(output, f"{nbformat.v4.writes(notebook)}\n".encode(errors="backslashreplace"), [path])
        print(printable(f"Wrote {output}\n"))
    cells = [
        CodeCell(
            cell.source,
            f"cell {cell.execution_count or number}",
            execution_count=cell.execution_count,
            may_stop=may_stop(cell),
        )
        for number, cell in enumerate(code_cells(notebook), 1)
    ]
    return _Ran(path, execution, _plan(cells, steps, execution), overflow_command(str(path)))


def _run_script(path: str, arguments: Sequence[str], launch: Launch, steps: Path) -> _Ran:
    try:
        text = decode_source(Path(path).read_bytes())
    except (SyntaxError, ValueError):  # the script's own Python will say why
        text = ""
    privacy.learn(text)
    execution = execute_script([path, *arguments], launch, steps.parent)
    tree, last = parse(text), max((one.execution_count or 0 for one in execution.history.cells), default=0)
    cells = [
        CodeCell(cell.text, f"cell {cell.line}", execution_count=cell.line if cell.line <= last else None)
        for cell in (file_cells(text, tree) if tree else ())
    ]
    plan, rerun = _plan(cells, steps, execution), overflow_command(path, arguments)
    return _Ran(Path(path), execution, plan and plan_for_script(plan, Path(path).name, rerun), rerun)


def _plan(cells: Sequence[CodeCell], steps: Path, execution: Execution) -> Plan | None:
    """Make it here, from the file of steps, so that a run that died has one too."""

    def make() -> Plan:
        ran, crash = read_steps(steps, execution), execution.history.crash
        if execution.history.status == "dead" and not (crash and crash.out_of_memory):
            ran = [replace(step, ran_out=False) for step in ran]
        return make_plan(Evidence(Script(cells), ran))

    faults = Faults()  # the run may have taken hours, and its report must be written
    plan = faults.shield(make) if execution.watched_throughout else None
    for problem in faults.problems():
        print(printable(problem), file=sys.stderr)
    return plan


def _summarise(ran: _Ran, report: Path | None) -> None:
    history = ran.execution.history
    if (state := history.state) is None:
        if ran.execution.exit_code:  # it didn't compile
            return
        raise Refusal("The kernel left no record. Check that Jupyter's runtime folder can be written to.")
    if history.status != "dead":
        history = replace(history, crash=None)  # that of an earlier run
    snapshot, told = replace(state, cells=users_cells(history.cells)), without_plan_command(history)
    parts = [
        "\n" * snapshot.is_script + (tables.cells(snapshot).text if snapshot.cells else "It ran no code.")
    ]
    if told.crash:
        parts.append(crash_card(told.crash).text)
    elif told.state and told.state.findings:
        parts.append(cards.findings_card(told.state.findings).text)
    if edits := edits_card(ran.plan, snapshot):
        parts.append(edits.text)
    try:  # the report goes first, since a pipe may have closed
        if report is not None:
            files.write_report(report, snapshot if files.is_json(report) else history, [ran.path], ran.plan)
            parts.append(f"Wrote {report}")
    finally:
        print("\n\n".join(parts))


def _failed(ran: _Ran, *, has_overflow: bool) -> int:
    execution, history = ran.execution, ran.execution.history
    print(f"\n{printable(execution.failure or '')}", file=sys.stderr)
    findings = history.state.findings if history.state else ()
    if not has_overflow and (
        history.status == "dead" or any(one.urgent and offers_overflow(one) for one in findings)
    ):
        offer_overflow(ran.rerun, "If it ran out of memory, this finishes it as it is")
    return execution.exit_code or FAILED
