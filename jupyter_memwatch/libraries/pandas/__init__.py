"""pandas. The collector sees through frames down to their arrays, so this only names the parts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import ASTYPE, COPY, OPAQUE, Adapter, Form, Role
from jupyter_memwatch.libraries.base import Library

_KNOWN = ("numpy", "pandas")  # anyone may write an extension array
_PART = Adapter(Role.TABLE_PART)


def manager(frame: Any) -> Any:
    return safe.attribute(frame, "_mgr")


def _known_arrays(frame: Any) -> Iterator[Any]:
    return (block.values for block in manager(frame).blocks if safe.package_of(type(block.values)) in _KNOWN)


class Table(Adapter):
    """A DataFrame or a Series."""

    role = Role.TABLE
    is_whole = True
    copy_template = COPY

    def form(self, obj: Any) -> Form:
        dtypes = {str(values.dtype) for values in islice(_known_arrays(obj), 50)}
        return Form(dtypes.pop() if len(dtypes) == 1 else "mixed", manager(obj).shape[::-1])

    def visible_bytes(self, obj: Any) -> int:
        return sum(int(values.nbytes) for values in _known_arrays(obj))

    def narrow_int_code(self, obj: Any, name: str, dtype: str, bounds: tuple[int, int]) -> str:
        if manager(obj).ndim == 1:
            return f'{name} = pd.to_numeric({name}, downcast="integer")'
        narrow = 'pd.to_numeric(c, downcast="integer") if c.dtype == "int64" else c'
        return f"{name} = {name}.apply(lambda c: {narrow})"

    def as_float32(self, obj: Any, name: str, kept: Sequence[str] = ()) -> str:
        if manager(obj).ndim == 1:
            return ASTYPE.format(name)
        columns, copy = f'{name}.select_dtypes("float64").columns', ""
        if kept:  # without the copy, a column that is left pins the whole of the old block
            columns, copy = f"{columns}.drop([{', '.join(kept)}])", ".copy()"
        return f'{name}.astype(dict.fromkeys({columns}, "float32")){copy}'


class Pandas(Library):
    name = "pandas"
    adapters = {"pandas.NDFrame": Table(), "pandas.Block": Adapter(Role.BLOCK)}
    # These hold no data, and would be over half of a walk.
    adapters |= {f"pandas.{name}": OPAQUE for name in ("BlockValuesRefs", "BlockPlacement", "Flags")}

    def match(self, cls: type) -> Adapter | None:
        return _PART if safe.package_of(cls) == "pandas" else None
