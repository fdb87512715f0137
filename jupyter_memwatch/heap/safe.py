"""Looking at an object without running any code of its own.

`isinstance` falls back on `__class__`, and hashing, comparing or naming a class goes through its
metaclass, so nothing in this package does any of those to a user's object.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import sysconfig
from types import ModuleType
from typing import Any

_MRO, _MODULE, _NAME = (vars(type)[name].__get__ for name in ("__mro__", "__module__", "__name__"))
_CLASS_DICT = vars(type)["__dict__"].__get__
_BASIC_SIZE = vars(type)["__basicsize__"].__get__
_generic_get_dict = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)


def is_a(obj: object, kinds: type | tuple[type, ...]) -> bool:
    return issubclass(type(obj), kinds)


def bases(cls: type) -> tuple[type, ...]:
    return _MRO(cls)  # type: ignore[no-any-return]


def class_dict(cls: type) -> Any:
    return _CLASS_DICT(cls)


def instance_size(cls: type) -> int:
    return _BASIC_SIZE(cls)  # type: ignore[no-any-return]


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
