"""A session for a script. Each top-level statement is a cell, and its line is that cell's number."""

from __future__ import annotations

import sys
from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

from traitlets.config import Configurable

from jupyter_memwatch.kernel.hooks import Hooks
from jupyter_memwatch.kernel.session import Session
from jupyter_memwatch.messages import NotebookCell
from jupyter_memwatch.model import CellStatus, CodeLine, Finding, Snapshot
from jupyter_memwatch.peaks.cell_lines import CellLines
from jupyter_memwatch.report.markup import printable
from jupyter_memwatch.report.script import finding_for_script, without_magics
from jupyter_memwatch.source.file_cells import FileCell, FileSource
from jupyter_memwatch.text import overflow_command
from jupyter_memwatch.unpatched import os


class _Shell(Configurable):
    """What a session reads of IPython's shell. A real one would change builtins, `sys` and the globals."""

    def __init__(self, module: ModuleType, path: str) -> None:
        super().__init__()
        self.script_path, self.user_module = path, module
        self.user_ns = self.user_global_ns = vars(module)
        self.history_manager = SimpleNamespace(input_hist_raw=[""], output_hist={})
        self.displayhook, self.InteractiveTB = SimpleNamespace(), SimpleNamespace()
        self.last_execution_result = None
        self.user_ns_hidden: dict[str, Any] = {}
        self._main_mod_cache: dict[str, Any] = {}
        self.configurables: list[Configurable] = []


class _Hooks(Hooks):
    """The script's runner says where each statement begins, so nothing is hooked."""

    def install(self) -> None:
        pass

    def remove(self) -> None:
        self.close_cell("ok")

    def begin(self, cell: FileCell) -> None:
        self.close_cell("ok")
        assert self._shell.history_manager
        inputs = self._shell.history_manager.input_hist_raw
        inputs += [*[""] * (cell.line - len(inputs)), cell.text]
        self.source = FileSource(cell.text)
        self._faults.shield(self._listener.begin_cell, self.source, cell.line, str(cell.line))
        self._faults.shield(self._move_to, cell.line)

    def close_cell(self, status: CellStatus, error: BaseException | None = None) -> None:
        self._faults.shield(self._move_to, None)
        super().close_cell(status, error)


class _Lines(CellLines):
    def __init__(self, path: str, cells: Sequence[FileCell]) -> None:
        super().__init__(lambda _: None, list)
        self._path, self._cells = path, cells
        self._starts = [cell.line for cell in cells]

    def locate(self, code: CodeType, line: int) -> CodeLine | None:
        if code.co_filename != self._path or not self._cells:
            return None
        cell = self._cells[max(0, bisect(self._starts, line) - 1)]
        text = "".join(cell.text.split("\n")[line - 1 : line]).strip()
        return CodeLine(execution_count=cell.line, cell_id=str(cell.line), line=line, source=text)


class ScriptSession(Session):
    hooks: _Hooks

    def __init__(self, module: ModuleType, path: str, cells: Sequence[FileCell]) -> None:
        shell: Any = _Shell(module, os.path.abspath(path))
        super().__init__(shell, _Lines(path, cells))
        self.hooks = _Hooks(shell, self, self.faults)
        self.recorder.script, self._name = self.notebook, Path(path).name
        self.advisor.later.tell(NotebookCell(str(cell.line), cell.text, pending=True) for cell in cells)
        self._rerun = overflow_command(sys.argv[0], sys.argv[1:])
        self.status: CellStatus = "ok"

    def finish(self) -> None:
        self.hooks.close_cell(self.status)
        self.faults.shield(self.rescan, may_wait=False)

    def _show(self, notice: str | None, findings: Sequence[Finding]) -> None:
        """The advice comes once the script has ended."""
        if notice:
            print(printable(without_magics(notice)), file=sys.stderr)

    def _warn(self, finding: Finding) -> None:
        super()._warn(finding_for_script(finding, self._name, self._rerun))

    def _state(self, *, fresh: bool = False) -> Snapshot:
        state = super()._state(fresh=fresh)
        findings = tuple(finding_for_script(one, self._name, self._rerun) for one in state.findings)
        return replace(state, findings=findings, rerun=self._rerun)
