"""`jupyter memwatch`, as typed in the test's folder."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [str(Path(sys.executable).with_name("jupyter")), "memwatch"]


def isolated(folder):
    """An environment that sees no kernelspec, journal or profile of the user's."""
    own = {
        "JUPYTER_RUNTIME_DIR": folder / "runtime",
        "JUPYTER_PATH": folder,
        "IPYTHONDIR": folder / "ipython",
    }
    return os.environ | {name: str(path) for name, path in own.items()}


@pytest.fixture
def memwatch(tmp_path):
    import nbformat  # some suites run in environments without it

    def run(*arguments, cells=None, kernel=None, env=None, **options):
        """`cells` go in é.ipynb."""
        if cells is not None:
            notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
            if kernel:
                notebook.metadata.kernelspec = {"name": kernel, "display_name": kernel}
            nbformat.write(notebook, tmp_path / "é.ipynb")
        options |= {
            "cwd": tmp_path,
            "env": isolated(tmp_path) | (env or {}),
            "capture_output": True,
            "text": True,
        }
        return subprocess.run([*COMMAND, *arguments], **options)

    return run
