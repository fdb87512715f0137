"""pyarrow's arrays, tables and memory pool."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Adapter, Buffer, Form, Role
from jupyter_memwatch.libraries.base import Library
from jupyter_memwatch.libraries.errors import ErrorForm

_CLASSES = ("Array", "ChunkedArray", "RecordBatch", "Table", "Buffer")
_MAX_CHUNKS = 256  # each costs a few microseconds; a table with more is sized as a whole


class ArrowData(Adapter):
    role = Role.ARRAY
    copy_template = "{0} = {0}.take(list(range(len({0}))))"

    def buffers(self, obj: Any) -> Iterable[Buffer]:
        if safe.package_of(type(obj)) != "pyarrow":  # an extension array of the user's
            return
        if safe.is_a(obj, sys.modules["pyarrow"].Buffer):
            yield Buffer(obj.size, obj.address)
            return
        for count, chunk in enumerate(_chunks(obj)):
            if count == _MAX_CHUNKS:
                read = sum(part.get_total_buffer_size() for part in islice(_chunks(obj), count))
                yield Buffer(max(0, obj.get_total_buffer_size() - read), estimated=True)
                return
            for part in chunk.buffers():
                if part is not None and part.is_cpu:
                    yield Buffer(part.size, part.address)

    def visible_bytes(self, obj: Any) -> int:
        pa = sys.modules["pyarrow"]
        try:
            return int(obj.size if safe.is_a(obj, pa.Buffer) else obj.nbytes)
        except pa.ArrowException:  # for some types, it can't tell which part is in use
            return int(obj.get_total_buffer_size())

    def form(self, obj: Any) -> Form | None:
        pa = sys.modules["pyarrow"]
        if safe.is_a(obj, (pa.Table, pa.RecordBatch)):
            return Form("", obj.shape)
        if safe.is_a(obj, pa.Buffer) or safe.package_of(type(obj)) != "pyarrow":
            return None
        return Form(pa.DataType.__str__(obj.type), (len(obj),))

    def can_copy(self, obj: Any) -> bool:
        return safe.package_of(type(obj)) == "pyarrow" and safe.class_name(type(obj)) != "Buffer"

    def copy(self, obj: Any) -> Any:
        return copy_arrow(obj)

    def float32_obstacle(self, obj: Any) -> str:
        return "it may share its columns in ways that can't be seen"

    def float32_code(self, obj: Any, name: str, kept: Sequence[str] = ()) -> str | None:
        pa = sys.modules["pyarrow"]
        if safe.is_a(obj, (pa.Array, pa.ChunkedArray)):
            return f'{name} = {name}.cast("float32")' if obj.type == pa.float64() else None
        if not safe.is_a(obj, pa.Table) or pa.float64() not in obj.schema.types:
            return None
        fields = f"[f.with_type(pa.float32()) if f.type == pa.float64() else f for f in {name}.schema]"
        return f"import pyarrow as pa\n\n{name} = {name}.cast(pa.schema({fields}))"


def copy_arrow(data: Any) -> Any:
    pa = sys.modules["pyarrow"]
    if isinstance(data, pa.Array):
        return pa.concat_arrays([data])
    if isinstance(data, pa.ChunkedArray):
        return pa.chunked_array([copy_arrow(chunk) for chunk in data.chunks if len(chunk)], data.type)
    return type(data).from_arrays([copy_arrow(column) for column in data.columns], schema=data.schema)


def _chunks(data: Any) -> Iterator[Any]:
    pa = sys.modules["pyarrow"]
    if safe.is_a(data, (pa.Table, pa.RecordBatch)):
        for index in range(data.num_columns):
            yield from _chunks(data.column(index))
    elif safe.is_a(data, pa.ChunkedArray):
        for chunk in data.iterchunks():
            yield from _chunks(chunk)
    elif safe.is_a(data, pa.ExtensionArray):
        yield pa.ExtensionArray.storage.__get__(data)
    else:
        yield data
        if safe.is_a(data, pa.DictionaryArray):
            yield data.dictionary


class ArrowPool(NamedTuple):
    in_use: int
    peak: int
    ever: int  # all that it has handed out


def _pool() -> Any:
    default_memory_pool = getattr(sys.modules.get("pyarrow"), "default_memory_pool", None)
    return default_memory_pool() if default_memory_pool else None


def read_arrow_pool() -> ArrowPool | None:
    if (pool := _pool()) is None:
        return None
    ever = getattr(pool, "total_bytes_allocated", pool.max_memory)()
    return ArrowPool(pool.bytes_allocated(), pool.max_memory() or 0, ever or 0)


class Arrow(Library):
    name = "pyarrow"
    adapters = dict.fromkeys((f"pyarrow.{name}" for name in _CLASSES), ArrowData())
    error_forms = (ErrorForm(r"\b(?:m|re)alloc of size (?P<size>\d{1,30}) failed", "ram"),)

    def release_caches(self) -> int:
        if pool := _pool():
            pool.release_unused()
        return 0
