"""Private copies of standard modules, for code that runs beside the user's.

unittest.mock, freezegun and pyfakefs patch the modules in `sys.modules`, and these copies are not
there. So watching uses up no mock's values, and writes nothing into a fake file system. Such code
takes `os` from here and the time from `clock`, and does no I/O through `open` or `Path`'s methods.
"""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING, Any

__all__ = ["os", "private_copy"]


def private_copy(name: str) -> Any:
    """A new instance of a module, with the original functions even if the shared one is patched now."""
    spec: Any = importlib.util.find_spec(name)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.__name__ = f"{__name__}.{name}"  # pyfakefs recognises modules by name
    return module


if TYPE_CHECKING:
    import os
else:
    import os as _shared

    # A second os.py would have a second `environ`. So copy its C part, and borrow the rest.
    os = private_copy(_shared.name)
    vars(os).update(vars(_shared) | vars(os), environ=_shared.environ)
    vars(os).setdefault("register_at_fork", lambda **_: None)  # Windows has no fork
