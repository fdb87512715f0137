"""Looking at an object without running any code of its own.

`isinstance` falls back on `__class__`, and hashing, comparing or naming a class goes through its
metaclass, so nothing in this package does any of those to a user's object.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any

bases: Callable[[type], tuple[type, ...]] = vars(type)["__mro__"].__get__
class_dict: Callable[[type], Any] = vars(type)["__dict__"].__get__
instance_size: Callable[[type], int] = vars(type)["__basicsize__"].__get__

_MODULE, _NAME = (vars(type)[name].__get__ for name in ("__module__", "__name__"))
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_generic_get_dict = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)


def is_a(obj: object, kinds: type | tuple[type, ...]) -> bool:
    return issubclass(type(obj), kinds)


def class_name(cls: type) -> str:
    return str.__str__(_NAME(cls))


def module_of(cls: type) -> str:
    try:
        module = _MODULE(cls)
    except AttributeError:
        return ""
    return module if type(module) is str else ""


def package_of(cls: type) -> str:
    return module_of(cls).partition(".")[0]


def type_name(obj: object) -> str:
    """Name the object's type as people write it: list, numpy.ndarray, pandas.DataFrame."""
    package, name = package_of(type(obj)), class_name(type(obj))
    return name if package in ("", "builtins", "__main__") else f"{package}.{name}"


def attributes(obj: object) -> dict[Any, Any]:
    """Return the instance's own dictionary, even if its class hides `__dict__`, or else an empty one."""
    try:
        found = _generic_get_dict(id(obj), None)
    except AttributeError:
        return {}
    return found if is_a(found, dict) else {}


def attribute(obj: object, name: str) -> Any:
    return dict.get(attributes(obj), name)


def is_users_module(module: object) -> bool:
    """Tell whether this is the notebook or a file of the user's, as opposed to an installed library."""
    if not is_a(module, ModuleType):
        return False
    name, file = attribute(module, "__name__"), attribute(module, "__file__")
    if type(name) is not str or name.startswith("jupyter_memwatch"):
        return False
    return name == "__main__" or (type(file) is str and not is_installed(file))


def is_users_class(cls: type) -> bool:
    module = module_of(cls)
    return module == "__main__" or is_users_module(sys.modules.get(module))


def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file or file.startswith(_standard_library())


@functools.cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib")


def frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield `frame` and its callers, innermost first."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def frame_module(frame: FrameType) -> str:
    name = dict.get(frame.f_globals, "__name__")
    return name if type(name) is str else ""


def stack_of(thread: int) -> list[FrameType] | None:
    """Return the thread's frames, innermost first, or None if the outer ones were lost.

    The thread runs on while we look, and a generator's frame forgets its caller when it yields.
    """
    stack = list(frames(sys._current_frames().get(thread)))
    return None if stack and stack[-1].f_code.co_flags & _RESUMABLE else stack
