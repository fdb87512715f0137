"""A real IPython shell in the test's own process, for tests that need no figures from the system."""

import builtins
import gc
import itertools
import os
import sys
import textwrap
from types import SimpleNamespace
from unittest import mock

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from jupyter_memwatch.errors import Faults, Refusal
from jupyter_memwatch.kernel.advisor import Advisor
from jupyter_memwatch.kernel.settings import MemWatch
from jupyter_memwatch.messages import Request
from jupyter_memwatch.model import Cell, Span
from jupyter_memwatch.probes.process import own_need
from jupyter_memwatch.recorder.recorder import Recorder
from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.training.log import TrainingLog


class Notebook:
    """Data is "large" from 1 MB here, which keeps the tests quick."""

    def __init__(self, shell):
        self.shell = shell
        self.restart()

    def restart(self):
        self.shell.reset(new_session=False)
        self.shell.execution_count = 1
        self.faults, recorder = Faults(), Recorder(kernel_id=None, notebook=None)
        with mock.patch.dict(os.environ, JPY_SESSION_NAME="notebook.ipynb"):
            self.advisor = Advisor(
                self.shell, MemWatch(min_bytes=10**6), recorder, TrainingLog(recorder), self.faults
            )
        self.advisor.later.tell([])
        self.shell.user_ns["np"] = __import__("numpy")
        self.advisor.run("free", "")

    def run(self, code, *, cell_id=None, check=True):
        """Returns whether it scanned afterwards."""
        code, start = textwrap.dedent(code).strip(), own_need()
        self.advisor.begin_cell(Source(code), self.shell.execution_count, cell_id)
        self.advisor.planner.history.begin_cell(code, self.shell.execution_count, cell_id)
        succeeded = self.shell.run_cell(code, store_history=True).success
        assert succeeded or not check, code
        before = self.advisor.variables
        ram = Span(start, own_need(), own_need())
        self.advisor.end_cell(
            Cell(
                execution_count=None,
                cell_id=cell_id,
                started_at=0,
                seconds=0,
                status="ok" if succeeded else "error",
                ram=ram,
                peak_sampled=False,
            ),
            None,
        )
        assert not self.faults.problems()
        return self.advisor.variables is not before

    def click(self, token):
        return self.advisor.run_clicked(self.advisor.clicked(Request("fix", token=token)))

    def eval(self, expression):
        return eval(expression, self.shell.user_ns)

    def command(self, line):
        command, _, arguments = line.removeprefix("%memwatch ").partition(" ")
        return self.advisor.run(command, arguments)

    def refusal(self, line):
        with pytest.raises(Refusal) as caught:
            self.command(line)
        return str(caught.value)

    def variables(self):
        self.advisor.rescan()
        return {variable.name: variable for variable in self.advisor.variables.listed}

    def findings(self):
        self.advisor.rescan()
        assert not self.faults.problems()
        return {finding.id: finding for finding in self.advisor.findings.open if finding.kind != "allocator"}


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    main, names = sys.modules["__main__"], set(vars(builtins))
    config = Config({"HistoryManager": {"enabled": False}})
    made = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path_factory.mktemp("ipython")))
    gc.collect()
    gc.freeze()  # every fix collects garbage, which is slow once other tests have imported frameworks
    yield made
    gc.unfreeze()
    made.reset(new_session=False)
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main
    for name in set(vars(builtins)) - names:
        delattr(builtins, name)


@pytest.fixture
def notebook(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Each look at a deadline takes about as long as a step of the walk, so a busy machine changes no scan.
    ticks = itertools.count(0, 10e-6).__next__
    monkeypatch.setattr(
        "jupyter_memwatch.heap.nodes.clock", SimpleNamespace(monotonic=ticks, thread_time=ticks)
    )
    return Notebook(shell)


def without_headroom(monkeypatch):
    """Makes float32 release pages as it goes. The test runner's own threads would otherwise forbid that."""
    monkeypatch.setattr("jupyter_memwatch.fixes.float32.apply.headroom", lambda: 0)
    monkeypatch.setattr("jupyter_memwatch.fixes.float32.apply.objection_in_this_process", lambda: None)
