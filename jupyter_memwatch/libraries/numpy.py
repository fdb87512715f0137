"""numpy arrays. The collector sees neither an array's base nor the items of an object array."""

from __future__ import annotations

import mmap
import sys
from collections.abc import Iterable
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import ASTYPE, COPY, OPAQUE, Adapter, Buffer, Form, Role
from jupyter_memwatch.heap.pages import knows_residency
from jupyter_memwatch.heap.sampling import spread
from jupyter_memwatch.libraries.base import Library
from jupyter_memwatch.libraries.errors import ASKED, DTYPE, SHAPE, ErrorForm
from jupyter_memwatch.libraries.python import Link


def _field(array: Any, name: str) -> Any:
    """ndarray's own attribute, whatever a subclass has put in its place."""
    return vars(sys.modules["numpy"].ndarray)[name].__get__(array)


def address(array: Any) -> int:
    """Of the first element, which is not the lowest if a stride is negative."""
    return _field(array, "__array_interface__")["data"][0]  # type: ignore[no-any-return]


def extent(array: Any) -> tuple[int, int]:
    """The lowest address that an array reads, and the length of the range from there."""
    if not _field(array, "size"):
        return address(array), 0
    axes = zip(_field(array, "shape"), _field(array, "strides"), strict=True)
    reaches = [(length - 1) * step for length, step in axes]
    below = sum(reach for reach in reaches if reach < 0)
    return address(array) + below, sum(map(abs, reaches)) + _field(array, "itemsize")


def is_dense(array: Any) -> bool:
    """Whether some order of its axes makes it contiguous, so that `ravel("K")` is a view."""
    expected = array.itemsize
    for step, length in sorted(zip(array.strides, array.shape, strict=True)):
        if length > 1 and step != expected:
            return False
        expected *= length
    return True


class NdArray(Adapter):
    role = Role.ARRAY
    is_numpy = True
    copy_template = COPY
    float32_template = ASTYPE

    def references(self, obj: Any) -> list[Any]:
        held = [] if type(obj) is sys.modules["numpy"].ndarray else super().references(obj)
        if (base := _field(obj, "base")) is not None:
            held.append(base)
        elif self.length(obj):
            held += self.some(obj, self.length(obj))
        return held

    def length(self, obj: Any) -> int:
        owns_objects = _field(obj, "base") is None and _field(obj, "dtype").kind == "O"
        return _field(obj, "size") if owns_objects else 0

    def some(self, obj: Any, count: int) -> list[Any]:
        items = self.values(obj).ravel("K")
        return items[spread(len(items), count)].tolist()  # type: ignore[no-any-return]

    def size(self, obj: Any) -> int:
        return 128

    def buffers(self, obj: Any) -> Iterable[Buffer]:
        base = _field(obj, "base")
        if base is None and _field(obj, "flags").owndata:
            yield Buffer(_field(obj, "nbytes"), address(obj))
        elif not safe.is_a(base, sys.modules["numpy"].ndarray):
            lender = base.obj if type(base) is memoryview else base
            if safe.is_a(lender, mmap.mmap) and not knows_residency():
                return  # it would count at its full size
            start, size = extent(obj)
            yield Buffer(size, start)

    def is_view_of(self, obj: Any, held: Any) -> bool:
        return _field(obj, "base") is held

    def visible_bytes(self, obj: Any) -> int:
        return _field(obj, "nbytes")  # type: ignore[no-any-return]

    def dtype(self, obj: Any) -> str:
        dtype = _field(obj, "dtype")
        if dtype.kind in "fi" and dtype.isnative:  # spelled out, because str(dtype) takes 5 µs
            return f"{'float' if dtype.kind == 'f' else 'int'}{8 * dtype.itemsize}"
        return str(dtype) if dtype.names is None else "records"

    def values(self, obj: Any) -> Any:
        ndarray = sys.modules["numpy"].ndarray
        return obj if type(obj) is ndarray else ndarray.view(obj, type=ndarray)

    def form(self, obj: Any) -> Form:
        return Form(self.dtype(obj), _field(obj, "shape"))

    def describe(self, obj: Any) -> str:
        mapped = ", memory-mapped" if safe.is_a(obj, sys.modules["numpy"].memmap) else ""
        return super().describe(obj) + mapped

    def narrow_int_code(self, obj: Any, name: str, dtype: str, bounds: tuple[int, int]) -> str:
        check = f"assert {bounds[0]} <= {name}.min() and {name}.max() <= {bounds[1]}"
        return f'{check}\n{name} = {name}.astype("{dtype}")'

    def can_copy(self, obj: Any) -> bool:
        np = sys.modules["numpy"]
        if type(obj) is np.matrix:  # which todense() makes
            return set(safe.attributes(obj)) <= {"_getitem"}
        return type(obj) is np.ndarray

    def copy(self, obj: Any) -> Any:
        copy = obj.copy(order="K")
        copy.flags.writeable = obj.flags.writeable
        return copy


class StrideTrick(Link):
    """What `as_strided` and `sliding_window_view` put between a view and its parent."""

    def references(self, obj: Any) -> list[Any]:
        return [safe.attribute(obj, "base")]


class Numpy(Library):
    name = "numpy"
    adapters = {
        "numpy.ndarray": NdArray(),
        "numpy.DummyArray": StrideTrick(),
        "numpy.dtype": OPAQUE,
        "numpy.ufunc": OPAQUE,
    }
    error_forms = (
        ErrorForm(rf"to allocate (?:{ASKED} for an )?array with shape \({SHAPE}\) and data{DTYPE}", "ram"),
        ErrorForm(r"array is too big; `arr\.size \* arr\.dtype\.itemsize`", "ram", too_big=True),
    )
