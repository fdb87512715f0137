"""What we can learn about the program that runs this kernel."""

from __future__ import annotations

import os
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

_VS_CODE_NOTEBOOK = "__vsc_ipynb_file__"  # a variable that VS Code sets in each kernel that it uses


def connection_file(shell: InteractiveShell) -> str | None:
    """Return the kernel's connection file, or None in a terminal."""
    if not hasattr(shell, "kernel"):
        return None
    from ipykernel.connect import get_connection_file

    try:
        return str(get_connection_file())
    except (RuntimeError, OSError):  # an in-process kernel, or a file that has been cleaned away
        return None


def kernel_id(shell: InteractiveShell) -> str | None:
    """Read the id from the name of the connection file, the only place where Jupyter tells a kernel."""
    path = connection_file(shell)
    return Path(path).stem.removeprefix("kernel-") if path else None


def notebook_path(shell: InteractiveShell) -> str | None:
    path = (
        vars(shell).get("script_path")
        or os.environ.get("JPY_SESSION_NAME")
        or shell.user_ns.get(_VS_CODE_NOTEBOOK)
    )
    return path if isinstance(path, str) else None


def is_vs_code(shell: InteractiveShell) -> bool:
    """Ask early: `%reset` removes the sign."""
    return _VS_CODE_NOTEBOOK in shell.user_ns


def colab_cell_id(shell: InteractiveShell) -> str | None:
    """Read the running cell's id from the field where Colab puts it."""
    try:
        cell_id = shell.parent_header["metadata"]["colab"]["cell_id"]  # type: ignore[attr-defined]
    except (AttributeError, KeyError, TypeError):
        return None
    return cell_id if isinstance(cell_id, str) else None
