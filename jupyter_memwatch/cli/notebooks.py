"""Reads and writes notebooks as people have them: as JSON, or as text through jupytext."""

from __future__ import annotations

import copy
import json
import re
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import nbformat.reader
from nbformat import NotebookNode

from jupyter_memwatch import privacy
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.report.markup import printable, shorten
from jupyter_memwatch.runner.kernelspecs import check_kernel
from jupyter_memwatch.runner.trials import code_cells

_AS_TEXT = (".py", ".md", ".markdown", ".myst", ".mystnb", ".mnb", ".Rmd", ".qmd")
_WITH_CELLS = ("percent", "hydrogen")  # jupytext would read any other script as a notebook too
_IN_ANY_SCRIPT = {"executable", "encoding"}  # jupytext counts a shebang and a coding line as its metadata


def is_script(path: Path) -> bool:
    """Tell a script from a notebook. A Python file is one only with jupytext's header or `# %%` lines."""
    if path.suffix not in (".py", ".pyw", "") or not (path.suffix or path.is_file()):
        return False
    text = _bytes_of(path).decode("utf-8-sig", errors="replace")
    if path.suffix != ".py":
        return not text.lstrip().startswith("{")
    if not find_spec("jupytext"):
        return True
    from jupytext.formats import guess_format, read_metadata

    try:
        header = read_metadata(text, ".py")
        ours = header.pop("jupytext", {}).keys() - _IN_ANY_SCRIPT
        return not (header or ours or guess_format(text, ".py")[0] in _WITH_CELLS)
    except Exception:  # noqa: BLE001  # comments that only look like a header
        return True


def read_notebook(path: Path, kernel: str | None) -> tuple[Path, NotebookNode]:
    """Return the path too, with its suffix added if that was left out, as `jupyter execute` allows."""
    if not (path.exists() or path.suffix) and path.with_suffix(".ipynb").exists():
        path = path.with_suffix(".ipynb")
    saved = _bytes_of(path)
    if path.suffix in _AS_TEXT and not find_spec("jupytext"):
        raise Refusal(f"Reading {path} as a notebook needs jupytext. Install it with: pip install jupytext")
    if is_script(path):
        raise Refusal(
            f"{path} is a script, which only `run` takes. Lines of `# %%` would make it a notebook."
        )
    try:
        text = saved.decode("utf-8-sig")
        notebook = _from_text(text, path.suffix) if path.suffix in _AS_TEXT else _from_json(text)
        for cell in code_cells(notebook):
            if not isinstance(cell.get("source"), str):
                raise ValueError("a code cell has no source")
            privacy.learn(cell.source)
        notice = check_kernel(notebook, path.name, kernel)
    except Refusal:
        raise
    except Exception as error:  # noqa: BLE001  # nbformat raises whatever the odd JSON trips over
        cause = shorten(re.split(r"""\n|: ['"]""", str(error))[0], 160)  # it goes on to quote the file
        hint = "" if path.suffix in (".ipynb", *_AS_TEXT) else ". A script's name has to end in .py."
        raise Refusal(f"{path} is not a valid notebook: {printable(cause)}{hint}") from None
    if notice:
        print(printable(notice), file=sys.stderr, flush=True)
    return path, notebook


def output_suffixes(path: Path) -> list[str]:
    """List the forms in which an edited copy can be written."""
    return [".ipynb", *[path.suffix] * (path.suffix in _AS_TEXT)]


def edited(path: Path, saved: bytes, notebook: NotebookNode, sources: Sequence[str], output: Path) -> bytes:
    """Put the new sources in the file's own form, so that a diff of the two shows the edits alone."""
    is_text = path.suffix in _AS_TEXT
    is_same_form = not is_text or output.suffix.lower() != ".ipynb"
    if is_same_form and [cell.source for cell in code_cells(notebook)] == list(sources):
        return saved
    newline = "\r\n" if b"\r\n" in saved else "\n"
    if is_text and is_same_form:
        import jupytext

        notebook = copy.deepcopy(notebook)
        for cell, source in zip(code_cells(notebook), sources, strict=True):
            cell.source = source
        return _encoded(jupytext.writes(notebook, path.suffix), newline)
    plain = {} if is_text else json.loads(saved.decode("utf-8-sig"))
    if plain.get("nbformat") != notebook.nbformat:
        plain = json.loads(nbformat.writes(notebook))
    cells = (cell for cell in plain["cells"] if cell["cell_type"] == "code")
    for cell, source in zip(cells, sources, strict=True):
        if "".join(cell["source"]) != source:
            cell["source"] = source.splitlines(keepends=True)
    return _encoded(json.dumps(plain, indent=1, ensure_ascii=False) + "\n", newline)


def _encoded(text: str, newline: str) -> bytes:
    return re.sub(r"\r?\n", newline, text).encode(errors="backslashreplace")


def _bytes_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Refusal(f"Can't read {path}: {error.strerror}.") from None


def _from_text(text: str, suffix: str) -> NotebookNode:
    import jupytext

    notebook: NotebookNode = jupytext.reads(text, suffix)
    return notebook


def _from_json(text: str) -> NotebookNode:
    """Don't validate it: Jupyter itself runs notebooks that break the schema in harmless ways."""
    plain: Any = json.loads(text)
    for part in (plain, *plain.get("cells", ())):
        part["metadata"] = {key: one for key, one in (part.get("metadata") or {}).items() if one is not None}
        if part.get("cell_type") == "code":
            part.update(outputs=part.get("outputs") or [], execution_count=part.get("execution_count"))
    notebook: NotebookNode = nbformat.convert(nbformat.reader.reads(json.dumps(plain)), 4)
    return notebook
