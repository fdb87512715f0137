"""Which kernel runs a notebook that may name one from another machine."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from string import Template

from jupyter_client.kernelspec import NATIVE_KERNEL_NAME, KernelSpec, KernelSpecManager, NoSuchKernel
from jupyter_client.manager import KernelManager
from nbformat import NotebookNode

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.unpatched import os


def check_kernel(notebook: NotebookNode, file: str, chosen: str | None) -> str | None:
    """Refuse a kernel that can't be watched. Return a notice if this Python stands in for it."""
    name = chosen or _named_by(notebook)
    spec, metadata = _chosen(chosen) if chosen else _installed(name), notebook.metadata
    if spec and (chosen or "kernelspec" in metadata):
        language, shown = spec.language, spec.display_name
    else:
        places = ("kernelspec", "language"), ("language_info", "name"), ("jupytext", "main_language")
        stated = (metadata.get(part, {}).get(key) for part, key in places)
        shown = language = str(next(filter(None, stated), "python"))
    if "python" not in language.lower():
        raise Refusal(f"{file} runs on {shown}, and only Python kernels can be watched.")
    if spec:
        return None
    cause = f"The kernel {name!r:.60} isn't installed here"
    return f"{cause}, so {file} runs on this Python, {sys.executable}. --kernel NAME picks another."


def choose_kernel(manager: KernelManager, notebook: NotebookNode, chosen: str | None) -> None:
    name = chosen or _named_by(notebook)
    if _installed(name) is None:
        # With nowhere to look, Jupyter makes up a spec for the Python that it runs on.
        manager.kernel_spec_manager, name = KernelSpecManager(kernel_dirs=[]), NATIVE_KERNEL_NAME
    manager.kernel_name = name


def python_of(name: str) -> tuple[list[str], Mapping[str, str]]:
    """Return the command that starts a kernelspec's Python, and what it adds to the environment."""
    spec = _chosen(name)
    if "python" not in spec.language.lower() or "-m" not in spec.argv:
        raise Refusal(f"The kernel {name} is not started as `python -m`, so its Python is unknown.")
    command = spec.argv[: spec.argv.index("-m")]
    if command[0] in ("python", "python3"):  # as Jupyter reads it
        command[0] = sys.executable
    return command, {key: Template(value).safe_substitute(os.environ) for key, value in spec.env.items()}


def _named_by(notebook: NotebookNode) -> str:
    return str(notebook.metadata.get("kernelspec", {}).get("name") or NATIVE_KERNEL_NAME)


def _installed(name: str) -> KernelSpec | None:
    try:
        return KernelSpecManager().get_kernel_spec(name)
    except NoSuchKernel:
        return None


def _chosen(name: str) -> KernelSpec:
    if spec := _installed(name):
        return spec
    raise Refusal(
        f"No kernel is named {name!r:.60}. `jupyter kernelspec list` shows those that are installed."
    )
