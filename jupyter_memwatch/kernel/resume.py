"""Puts the guard or overflow back on as a kernel starts, whoever restarted it and with no view open."""

from __future__ import annotations

from IPython.core.interactiveshell import InteractiveShell

from jupyter_memwatch.kernel import identity
from jupyter_memwatch.recorder import notebooks


def resume(shell: InteractiveShell) -> None:
    if notebooks.choice_of(identity.kernel_id(shell), identity.notebook_path(shell)) != "off":
        from jupyter_memwatch.kernel.session import Session

        Session.of(shell).start()
