import re
import textwrap
import uuid
from pathlib import Path

import pytest

from tests.edits.outside import applied

IMPORTS = "import numpy as np, pandas as pd"
# By default glibc keeps some freed blocks, and how many differs from run to run.
STEADY = {"MALLOC_MMAP_THRESHOLD_": "131072"}


class Bench:
    """A watched kernel that makes plans, and an unwatched one in which they are measured from outside."""

    def __init__(self, start, imports):
        self.watched = start(f"{imports}\n%memwatch on", env=STEADY)
        self.plain = start(imports, folder="plain", env=STEADY)
        self.plain.run(f"import os; os.chdir({str(self.watched.folder)!r})")
        self.imports = imports

    def plan(self, *cells):
        """Runs the cells. Returns the plan, and the cells with all of it applied."""
        sources = {str(uuid.uuid4()): textwrap.dedent(cell).strip("\n") for cell in (self.imports, *cells)}
        clear(self.watched)
        for cell_id, source in sources.items():
            self.watched.run(source, cell_id=cell_id)
        told = [
            {"cell_id": cell_id, "source": source, "pending": False} for cell_id, source in sources.items()
        ]
        outcome = self.watched.request("plan", cells=told)
        assert outcome["ok"], outcome["message"]
        self.watched.snapshot()  # which fails if anything went wrong inside
        return outcome["plan"], applied(outcome["plan"], sources)[1:]

    def measure(self, *cells):
        """What the cells show, and how far they raise the peak."""
        clear(self.plain)
        self.plain.run(self.imports)
        process = Path(f"/proc/{self.plain.pid}")
        (process / "clear_refs").write_text("5")
        start = self.plain.rss()
        shown = [self.plain.run(cell).text for cell in cells]
        return shown, (int(re.search(r"VmHWM:\s+(\d+)", (process / "status").read_text())[1]) << 10) - start


def clear(kernel):
    """Stand in for a restart."""
    kernel.run(
        "(s := getattr(get_ipython(), '_memwatch_session', None)) and s.steps.history.__init__()", silent=True
    )
    kernel.run("get_ipython().reset(new_session=False)", silent=True)
    kernel.run("__import__('gc').collect(), __import__('ctypes').CDLL(None).malloc_trim(0)", silent=True)


@pytest.fixture(scope="module")
def bench(start_shared_kernel, request):
    return Bench(start_shared_kernel, getattr(request.module, "IMPORTS", IMPORTS))


@pytest.fixture
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "runtime"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.chdir(tmp_path)
