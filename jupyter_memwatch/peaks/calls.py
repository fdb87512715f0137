"""Names the library call under a line as users know it: pandas.DataFrame.merge."""

from __future__ import annotations

import builtins
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.peaks import bytecode
from jupyter_memwatch.peaks.stack import Stack

_MAX_CHAIN = 40


def call_name(stack: Stack) -> str | None:
    frame = stack.users[-1]
    instruction = bytecode.instruction_at(frame.code, frame.offset)
    if instruction.name == "IMPORT_NAME":
        return f"import {instruction.names[0]}"
    return _as_written(stack) or _from_frames(stack)


def library_calls(stack: Stack) -> tuple[str, ...]:
    names = [f"{frame.module}.{frame.qualified_name}" for frame in stack.library if not frame.is_wrapper]
    return tuple(dict.fromkeys(names))[:_MAX_CHAIN]


def _as_written(stack: Stack) -> str | None:
    """Follows a dotted name through dictionaries alone, so that no property runs."""
    frame = stack.users[-1]
    path = bytecode.callee(frame.code, frame.offset)
    if not path:
        return None
    name, *attributes = path
    if name in frame.code.co_varnames + frame.code.co_cellvars + frame.code.co_freevars:
        owner = stack.local_types.get(name)
        return _method_name(owner, attributes[0]) if owner is not None and len(attributes) == 1 else None
    value: Any = dict.get(frame.globals, name, vars(builtins).get(name))
    if not attributes:
        return _callable_name(value)
    for attribute in attributes[:-1]:
        value = safe.attribute(value, attribute)
    if safe.is_a(value, ModuleType):
        module = safe.attribute(value, "__name__")
        is_known = type(module) is str and not safe.is_users_module(value)
        return f"{module}.{attributes[-1]}" if is_known else None
    return _method_name(value if safe.is_a(value, type) else type(value), attributes[-1])


def _callable_name(value: object) -> str | None:
    if type(value) is FunctionType or type(value) is BuiltinFunctionType:
        module = value.__module__
        if type(module) is not str or safe.is_users_module(sys.modules.get(module)):
            return None
        return _public_name(value, module, value.__name__)
    if issubclass(type(value), type):
        return None if safe.is_users_class(value) else _class_name(value)  # type: ignore[arg-type]
    # numpy's functions are objects that carry their own name.
    module, name = safe.attribute(value, "__module__"), safe.attribute(value, "__name__")
    if type(module) is str and type(name) is str:
        return _public_name(value, module, name)
    return _method_name(type(value), "__call__")


def _method_name(cls: type, method: str) -> str | None:
    """By the nearest class that is a library's, if that has the method."""
    library = [base for base in safe.bases(cls) if not safe.is_users_class(base)]
    owner = next((base for base in library if method in safe.class_dict(base)), None)
    if owner is None:
        return None
    name = _class_name(library[0])
    is_exported = not name.startswith(f"{safe.module_of(library[0])}.")
    if not is_exported and not safe.class_name(owner).startswith("_"):  # Image, and not JpegImageFile
        name = _class_name(owner)
    return f"{name}.{method}"


def _from_frames(stack: Stack) -> str | None:
    frame = next((frame for frame in stack.library if not frame.is_wrapper), None)
    if frame is None:
        return None
    name = frame.code.co_name
    if stack.receiver is not None and (method := _method_name(stack.receiver, name)):
        return method.removesuffix(".__init__")
    if name in frame.globals:
        return _public_name(dict.get(frame.globals, name), frame.module, name)
    return f"{frame.module}.{frame.qualified_name}"


def _class_name(cls: type) -> str:
    return _public_name(cls, safe.module_of(cls), safe.class_name(cls))


def _public_name(value: object, module: str, name: str) -> str:
    """By the outermost package that exports it."""
    if module == "builtins":
        return name
    parts = module.split(".")
    for length in range(1, len(parts)):
        package = ".".join(parts[:length])
        exports = safe.attributes(sys.modules.get(package))
        listed = exports.get("__all__")  # a lazy package lists a name before it has it
        if exports.get(name) is value or (name not in exports and type(listed) is list and name in listed):
            return f"{package}.{name}"
    return f"{module}.{name}"
