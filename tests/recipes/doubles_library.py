"""The architecture page's library: the standard library's arrays of doubles."""

import array
import sys

from jupyter_memwatch.heap.adapter import Adapter, Buffer, Role
from jupyter_memwatch.libraries.base import Library


class Doubles(Adapter):
    role = Role.ARRAY

    def buffers(self, obj):
        yield Buffer(self.visible_bytes(obj), obj.buffer_info()[0])

    def visible_bytes(self, obj):
        return len(obj) * obj.itemsize

    def dtype(self, obj):
        return "float64" if obj.typecode == "d" else ""

    def values(self, obj):
        return sys.modules["numpy"].frombuffer(obj, obj.typecode)

    # Without these two it has a size and a finding, but no button.

    def float32_obstacle(self, obj):
        return None

    def to_float32(self, arrays, buffer_size):
        return lambda old: array.array("f", self.values(old).astype("float32").tobytes())


class Arrays(Library):
    name = "array"
    adapters = {"array.array": Doubles()}  # noqa: RUF012
