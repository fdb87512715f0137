"""Notebooks that are kept as text."""

import pytest

from jupyter_memwatch.cli.notebooks import is_script

PERCENT = """# %% [markdown]
# Some words.

# %%
import numpy as np
# %env SIZE=2
raw = np.ones(20_000_000)
scaled = raw * 2

# %%
more = np.ones(20_000_000)
print(scaled.sum() + more.sum())
"""
HEADER = "# ---\n# jupyter:\n#   jupytext:\n#     formats: py:light\n# ---\n"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.py", PERCENT, False),
        ("a.py", f"\ufeff{PERCENT}".replace("\n", "\r\n"), False),
        ("a.py", f"{HEADER}x = 1", False),
        ("a.py", "x = 1\n\ny = 2", True),
        ("a.py", f"{'#' * 70}\n# Title\n{'#' * 70}\nx = 1", True),
        ("a.py", "# ---\n# a: [\n# ---\nx = 1", True),
        ("a.py", 'text = """\n# %%\n"""', True),
        ("job", "#!/usr/bin/env python\nx = 1", True),
        ("notebook", '{"cells": []}', False),
    ],
)
def test_which_files_are_scripts(tmp_path, name, text, expected):
    (tmp_path / name).write_bytes(text.encode())
    assert is_script(tmp_path / name) == expected


def test_run_takes_one_and_knows_its_later_cells(memwatch, tmp_path):
    (tmp_path / "a.md").write_text(
        "# Title\n\n```python\nimport numpy as np\nraw = np.ones(20_000_000)\nscaled = raw * 2\n```\n"
    )
    done = memwatch("run", "a.md", "--output", "out.ipynb")
    assert done.returncode == 0, done.stderr
    assert "%memwatch free raw" in done.stdout
    assert "weren't checked" not in done.stdout
    assert (tmp_path / "out.ipynb").exists()


@pytest.mark.thorough
def test_slim_writes_the_same_form_and_compare_takes_both(memwatch, tmp_path):
    (tmp_path / "a.py").write_text(PERCENT)
    done = memwatch("slim", "a.py", "--output", "b.py", "--exact")
    assert done.returncode == 0, done.stderr
    edited = (tmp_path / "b.py").read_text()
    assert edited.startswith("# %% [markdown]\n# Some words.\n\n# %%\nimport numpy as np\n# %env SIZE=2\n")
    assert "del raw" in edited
    compared = memwatch("compare", "a.py", "b.py")
    assert (compared.returncode, "lower" in compared.stdout) == (0, True), compared.stderr
