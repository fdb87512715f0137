"""Objects that can hold memory in native code, where the walk can't follow."""

from __future__ import annotations

import sys

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import OBJECT
from jupyter_memwatch.heap.nodes import Node
from jupyter_memwatch.heap.ownership import descendants
from jupyter_memwatch.heap.scan import is_library_object

# What a method is in a class written in C, Cython or Rust, or with pybind11 or nanobind.
_NATIVE_METHODS = frozenset(
    ("method_descriptor", "wrapper_descriptor", "cython_function_or_method", "instancemethod", "nb_method")
)
# The standard library's few that can be large. A ctypes pointer is how LightGBM and XGBoost hold a model.
_STANDARD_HOLDERS = frozenset(("ctypes.c_void_p", "sqlite3.Connection", "mmap.mmap", "_io.StringIO"))
_HEAP_TYPE = 1 << 9
_FLAGS = vars(type)["__flags__"].__get__


def opaque_objects(root: Node) -> list[Node]:
    """Find the outermost objects of libraries, in or at `root`, that have a native part of unknown size."""
    verdicts: dict[int, bool] = {}

    def is_native(node: Node) -> bool:
        cls = type(node.obj)
        if not _is_plain(node) or node.buffer:
            return False
        if id(cls) not in verdicts:
            verdicts[id(cls)] = any(map(_is_native_class, safe.bases(cls)))
        return verdicts[id(cls)]

    def is_walkable(node: Node) -> bool:
        return not (node.adapter.is_array or node.adapter.is_whole or node.adapter.is_dull)

    outermost = descendants([root], lambda node: is_walkable(node) and not is_library_object(node))
    objects = (node for node in outermost if _is_plain(node))
    return [node for node in objects if any(map(is_native, descendants([node], is_walkable)))]


def _is_native_class(cls: type) -> bool:
    package = safe.package_of(cls)
    if f"{package}.{safe.class_name(cls)}" in _STANDARD_HOLDERS:
        return True
    has_no_module = package == "builtins" and _FLAGS(cls) & _HEAP_TYPE  # as Rust's classes often don't
    # numpy's are scalars and random generators, which models hold and which are tiny.
    if package == "numpy" or (package in sys.stdlib_module_names and not has_no_module):
        return False
    members = list(safe.class_dict(cls).values())
    return any(safe.class_name(type(member)) in _NATIVE_METHODS for member in members)


def _is_plain(node: Node) -> bool:
    return node.adapter is OBJECT or node.adapter.claim > 0
