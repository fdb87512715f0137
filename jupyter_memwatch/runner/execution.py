"""Runs a notebook in a watched kernel. Every command that runs one comes through here."""

from __future__ import annotations

import logging
import os
import re
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple

import zmq
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbformat import NotebookNode

from jupyter_memwatch import privacy
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.kernel.client import call
from jupyter_memwatch.messages import NotebookCell, Request, Update
from jupyter_memwatch.recorder.journal import Journal, journals
from jupyter_memwatch.recorder.reader import read_journal
from jupyter_memwatch.report.cards import WARNING_MARK
from jupyter_memwatch.runner.kernelspecs import choose_kernel

_BAR_WIDTH = 30
_ANSWER_SECONDS, _SAMPLER_SECONDS = 120, 15


class NoOverflow(Refusal):
    """The kernel can't have overflow."""


class Overflow(NamedTuple):
    folder: str
    budget: int | None = None  # of RAM; None for a share of the limit


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How the kernel is started. By default that is as Jupyter would."""

    kernel: str | None = None  # the name of a kernelspec, in place of the notebook's
    prefix: Sequence[str] = ()  # a command that runs the kernel's
    folder: Path | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    log: IO[bytes] | None = None  # for what the kernel's process prints
    overflow: Overflow | None = None
    wants_advice: bool = True  # from a full scan at the end
    first: str = ""  # code to run before the cells, as no cell
    last: str = ""  # and after them, if they all ran, once their memory has been read


@dataclass(frozen=True)
class Execution:
    history: Update
    failure: str | None
    watched_throughout: bool
    exit_code: int = 0  # of a script


class _Client(NotebookClient):
    def output(
        self, outs: list[NotebookNode], msg: dict[str, Any], display_id: str | None, cell_index: int
    ) -> NotebookNode | None:
        """Send our own warnings to the terminal, where they can be acted on. They are no result."""
        content = msg["content"]
        if content.get("name") != "stderr" or not content["text"].startswith(WARNING_MARK):
            return super().output(outs, msg, display_id, cell_index)
        print(content["text"], end="", file=sys.stderr, flush=True)
        return None


def execute(notebook: NotebookNode, path: Path, launch: Launch) -> Execution:
    """Fill in the notebook's outputs. `path` is absolute: the kernel reads the later cells from that file."""
    with ExitStack() as running:
        folder = Path(running.enter_context(TemporaryDirectory(dir=launch.environment.get("TMPDIR"))))
        try:
            client, kernel_id, connection_file = _start_kernel(notebook, path, launch, folder, running)
            started = call(connection_file, Request("start"), timeout=_ANSWER_SECONDS)
            if started.ok and (overflow := launch.overflow):
                target = f"{overflow.budget or ''}\n{overflow.folder}"
                outcome = call(connection_file, Request("overflow", target), timeout=_ANSWER_SECONDS)
                if not outcome.ok:
                    raise NoOverflow(outcome.message)
        except (RuntimeError, OSError) as error:
            raise Refusal(f"The kernel didn't start: {error}. Check its kernelspec.") from None
        if not started.ok:
            raise Refusal(started.message)
        record = _Record(kernel_id, launch.environment.get("JUPYTER_RUNTIME_DIR"))
        try:
            if path.suffix != ".ipynb":  # the kernel can't read its later cells from the file
                cells = (cell for cell in notebook.cells if cell.cell_type == "code")
                told = tuple(NotebookCell(cell.get("id", ""), cell.source, pending=True) for cell in cells)
                call(connection_file, Request("sources", cells=told), timeout=_ANSWER_SECONDS)
            _run_silently(client, launch.first)
            failure, watched = _run_cells(client, record)
            if launch.wants_advice:
                call(connection_file, Request("rescan"), timeout=_ANSWER_SECONDS)
            history = record.read()
            _run_silently(client, "" if failure else launch.last)
        except (KeyboardInterrupt, SystemExit):
            # nbclient's task for the cell is left behind, and asyncio would log that the kernel died.
            logging.getLogger("asyncio").disabled = True
            raise
        except (DeadKernelError, TimeoutError):
            history, failure, watched = record.read_after_death(), "The kernel died.", True
        return Execution(history, failure, watched)


def _start_kernel(
    notebook: NotebookNode, path: Path, launch: Launch, folder: Path, running: ExitStack, attempts: int = 3
) -> tuple[NotebookClient, str, str]:
    """Return the client, the kernel's id and its connection file."""
    client = _Client(notebook, store_widget_state=False, record_timing=False)
    kernel_id = str(uuid.uuid4())
    manager = client.create_kernel_manager()
    choose_kernel(manager, notebook, launch.kernel)
    manager.connection_file = connection_file = str(folder / f"kernel-{kernel_id}.json")
    if zmq.has("curve"):  # without it, ipykernel prints a long warning at each start
        manager.transport_encryption = "auto"
    command = manager.format_kernel_cmd
    vars(manager)["format_kernel_cmd"] = lambda *args, **kwargs: [*launch.prefix, *command(*args, **kwargs)]
    # MEMWATCH_BATCH keeps the notebook's near-the-limit choice from changing the run.
    environment = {**os.environ, "JPY_SESSION_NAME": str(path), "MEMWATCH_BATCH": "1", **launch.environment}
    options = {"cwd": launch.folder or path.parent, "stdout": launch.log, "stderr": launch.log}
    try:
        running.enter_context(client.setup_kernel(env=environment, cleanup_kc=True, **options))
    except RuntimeError as error:
        # Jupyter picks the ports before the kernel binds them, and another process can get there first.
        if attempts == 1 or "died" not in str(error):
            raise
        return _start_kernel(notebook, path, launch, folder, running, attempts - 1)
    return client, kernel_id, connection_file


def _run_silently(client: NotebookClient, code: str) -> None:
    if not code:
        return
    assert client.kc
    reply = client.wait_for_reply(client.kc.execute(code, silent=True, store_history=False))
    if reply and reply["content"]["status"] != "ok":
        raise Refusal(f"Our own code failed in the kernel: {reply['content'].get('evalue')}")


class _Record:
    """The kernel's journal, in Jupyter's runtime folder or in another."""

    def __init__(self, kernel_id: str, runtime: str | None) -> None:
        self._kernel_id, self._folder = kernel_id, Path(runtime, "memwatch") if runtime else None

    def read(self) -> Update:
        return read_journal(journal, None) if (journal := self._newest()) else Update("absent", reset=True)

    def read_after_death(self) -> Update:
        return read_when_ended(self._newest())

    def watched_since(self) -> int | None:
        """Return when watching last began, or None if it is off."""
        try:
            return journal.running_path.stat().st_mtime_ns if (journal := self._newest()) else None
        except OSError:
            return None

    def _newest(self) -> Journal | None:
        return next(iter(journals(self._kernel_id, self._folder)), None)


def read_when_ended(journal: Journal | None) -> Update:
    """Wait for the sampler, which outlives the kernel by a moment to note how it ended."""
    deadline = time.monotonic() + _SAMPLER_SECONDS
    while journal and journal.status() == "watching" and time.monotonic() < deadline:
        time.sleep(0.05)
    return read_journal(journal, None) if journal else Update("absent", reset=True)


def _run_cells(client: NotebookClient, record: _Record) -> tuple[str | None, bool]:
    """Return the failure if there was one, and whether every cell was watched."""
    code_cells = [(index, cell) for index, cell in enumerate(client.nb.cells) if cell.cell_type == "code"]
    watched = True
    try:
        for done, (index, cell) in enumerate(code_cells):
            _show_progress(done, len(code_cells))
            if client.kc:  # JupyterLab sends the same
                client.kc.session.metadata = {"cellId": cell["id"]} if "id" in cell else {}
            before = record.watched_since()
            client.execute_cell(cell, index)
            after = record.watched_since()
            only_reloaded = "%reload_ext" in cell.source and not re.search(r"memwatch\s+off", cell.source)
            if after is None or (after != before and not only_reloaded):
                watched = False
        _show_progress(len(code_cells), len(code_cells))
    except CellExecutionError as error:
        text = privacy.hide_users_text(error.evalue)
        return f"Code cell {done + 1} failed with {error.ename}: {text}", watched
    finally:
        if sys.stderr.isatty():
            print(file=sys.stderr)
    return None, watched


def _show_progress(done: int, total: int) -> None:
    bar = f"[{'#' * (_BAR_WIDTH * done // max(total, 1)):<{_BAR_WIDTH}}] {done}/{total} cells"
    print(bar, end="\r" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)
