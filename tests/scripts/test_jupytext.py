"""Notebooks that are kept as text."""

import pytest

from jupyter_memwatch.cli.notebooks import edited, is_script, read_notebook
from jupyter_memwatch.errors import Refusal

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
        ("a.py", "#!/usr/bin/env python\nx = 1", True),
        ("a.py", "#!/usr/bin/env python\n# -*- coding: utf-8 -*-\nx = 1", True),
        ("a.py", f"#!/usr/bin/env python\n{PERCENT}", False),
        ("job", "#!/usr/bin/env python\nx = 1", True),
        ("notebook", '{"cells": []}', False),
    ],
)
def test_which_files_are_scripts(tmp_path, name, text, expected):
    (tmp_path / name).write_bytes(text.encode())
    assert is_script(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "# %%\nx = 1\n\n# %%\ny = 2\n"),
        ("a.md", "```python\nx = 1\n```\n\n```python\ny = 2\n```\n"),
    ],
)
def test_an_edited_copy_keeps_its_line_endings(tmp_path, name, text):
    path, saved = tmp_path / name, text.replace("\n", "\r\n").encode()
    path.write_bytes(saved)
    assert edited(path, saved, read_notebook(path, None)[1], ["x = 1", "y = 3"], path) == saved.replace(
        b"2", b"3"
    )


def test_one_in_another_language_is_refused(tmp_path):
    (tmp_path / "a.Rmd").write_text("```{r}\nx <- 1\n```\n")
    with pytest.raises(Refusal, match="runs on R"):
        read_notebook(tmp_path / "a.Rmd", None)


def test_metadata_that_is_null_counts_as_missing(tmp_path):
    (tmp_path / "a.ipynb").write_text('{"cells": [], "metadata": {"kernelspec": null}, "nbformat": 4}')
    assert read_notebook(tmp_path / "a.ipynb", None)[1].metadata == {}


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
    slim = (tmp_path / "b.py").read_text()
    assert slim.startswith("# %% [markdown]\n# Some words.\n\n# %%\nimport numpy as np\n# %env SIZE=2\n")
    assert "del raw" in slim
    compared = memwatch("compare", "a.py", "b.py")
    assert (compared.returncode, "lower" in compared.stdout) == (0, True), compared.stderr
