"""What the walk, the rules and the fixes ask about an object. Each library answers for its own types."""

from __future__ import annotations

import enum
import gc
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from jupyter_memwatch.heap import safe

ASTYPE, COPY = '{0}.astype("float32")', "{0} = {0}.copy()"  # the templates that most libraries share

_OBJECT_HEADER = 32  # the collector's links, and on average the allocator's rounding


class Role(enum.Enum):
    OBJECT = "a library's object, whose contents a fix leaves alone"
    RECORD = "an object whose attributes a fix may rebind"
    CONTAINER = "a list, dictionary, deque or closure cell"
    TUPLE = "a tuple, which a fix makes again"
    SET = "a set"
    ARRAY = "a window on buffers"
    LINK = "what lends a buffer to an array, such as bytes or a memoryview"
    TABLE = "a pandas frame or series, which a fix changes in place"
    TABLE_PART = "an object between a table and its arrays"
    BLOCK = "the part of a table that holds columns"
    GRAPH = "a step of an autograd graph"
    CACHE = "a function's cache"
    HISTORY = "a training history, which holds its model"
    FUNCTION = "a function"
    CLASS = "a class"
    MODULE = "a module"
    OPAQUE = "shared by the whole process, so the walk stays out"


class Pool(NamedTuple):
    """A library's allocator that keeps freed memory, so that no fix can promise it."""

    owner: str
    note: str  # what to tell the user; {size} is what was freed


class Buffer(NamedTuple):
    """One allocation, or the part of one that an array can see."""

    size: int
    address: int | None = None  # where it is in RAM; ranges that overlap are counted once
    key: object = None  # tells shared buffers apart where the address is unknown
    on_gpu: bool = False
    pool: Pool | None = None
    sharers: int | None = None  # how many arrays use it, where the library counts them
    estimated: bool = False
    may_be_mapped: bool = False  # from a file


class Form(NamedTuple):
    """The type and shape of an array or a table, as they are shown."""

    dtype: str
    shape: tuple[int, ...]


class LazySlice(NamedTuple):
    """A slice that has no arrays of its own, and reads its parent's whenever it is used."""

    parent: object
    share: float  # of the parent's values


class Adapter:
    """A plain object. Subclasses know a library, and none may run code that a user wrote."""

    role = Role.OBJECT
    is_dull = False  # it rarely leads to data, so it is read last
    claim = 0  # on memory that it shares with another library's object; the higher one lists it
    is_dataset = False  # a library's object that is data all the same, and so can be a leftover
    is_whole = False  # findings name it, and not the arrays inside it
    counts_sharers = False  # its buffers say how many arrays use them
    is_numpy = False  # it is an ndarray, so its views can be made again on a new buffer
    copy_template = ""  # Python that makes the variable {0} a copy, if the object can be a slice
    float32_template = ""  # an expression for {0} as float32

    def __init__(self, role: Role | None = None) -> None:
        self.role = role or self.role
        self.is_array = self.role in (Role.ARRAY, Role.LINK)

    def references(self, obj: Any) -> list[Any]:
        """Return what the object holds, once for each reference."""
        own_type = type(obj)
        return [item for item in gc.get_referents(obj) if item is not own_type]

    def length(self, obj: Any) -> int:
        """Count a container's references."""
        return 0

    def some(self, obj: Any, count: int) -> list[Any]:
        """Return about `count` of a container's references, in a time that doesn't depend on its length."""
        return []

    def size(self, obj: Any) -> int:
        return safe.instance_size(type(obj)) + _OBJECT_HEADER

    def buffers(self, obj: Any) -> Iterable[Buffer]:
        return ()

    def holder_count(self, obj: Any, references: int) -> int:
        """Return how many holders the walk must find, given Python's reference count."""
        return references

    def is_view_of(self, obj: Any, held: Any) -> bool:
        """Tell whether an array holds `held` for the sake of its buffer."""
        return False

    def visible_bytes(self, obj: Any) -> int:
        """Return the size of a copy of an array."""
        return 0

    def dtype(self, obj: Any) -> str:
        return ""

    def values(self, obj: Any) -> Any:
        """Return a numpy view of an array's values, or None where that would take a copy."""
        return None

    def form(self, obj: Any) -> Form | None:
        return None

    def describe(self, obj: Any) -> str:
        return f"{form.dtype} {form.shape}".strip() if (form := self.form(obj)) else ""

    def lazy_slice(self, obj: Any) -> LazySlice | None:
        return None

    def graph_steps(self, obj: Any) -> int:
        """Count the training steps whose autograd graphs a tensor holds."""
        return 0

    def narrow_int_code(self, obj: Any, name: str, dtype: str, bounds: tuple[int, int]) -> str | None:
        """Write Python that stores the object's int64 values as `dtype`."""
        return None

    # The rest is for fixes. By default there is none.

    def can_copy(self, obj: Any) -> bool:
        """Tell whether it has no state but its values, so that a new array can stand in for it."""
        return False

    def copy(self, obj: Any) -> Any:
        """Return a copy that shares nothing with `obj`. Called only if `can_copy`."""
        raise NotImplementedError

    def copy_code(self, name: str) -> str | None:
        return self.copy_template.format(name) or None

    def float32_obstacle(self, obj: Any) -> str | None:
        """Say why `to_float32` can't convert the object, to follow "because"; None if it can."""
        is_known = type(self).to_float32 is not Adapter.to_float32
        return None if is_known else f"no way is known to convert a {safe.type_name(obj)}"

    def float32_keeps_views(self, arrays: list[Any], buffer_size: float) -> bool:
        """Tell whether these arrays, which share a buffer, will share the converted one."""
        return False

    def to_float32(self, arrays: list[Any], buffer_size: float) -> Callable[[Any], Any]:
        """Return a function from each of these arrays, which share a buffer, to its replacement."""
        raise NotImplementedError

    def float64_columns(self, obj: Any) -> dict[str, tuple[int, Any]]:
        """Return each float64 column's size and numpy values, if only the table's library can cast it.

        The key is the column's label as Python, and the values may be a sample.
        """
        return {}

    def as_float32(self, obj: Any, name: str, kept: Sequence[str] = ()) -> str | None:
        """Write an expression for the object as float32. `kept` are the columns to leave, as Python."""
        return self.float32_template.format(name) or None

    def float32_code(self, obj: Any, name: str, kept: Sequence[str] = ()) -> str | None:
        """Write statements that convert the object. Override this where an expression is not enough."""
        expression = self.as_float32(obj, name, kept)
        return expression and f"{name} = {expression}"


class Weights(Adapter):
    """A model or an optimizer. Its tensors differ so much in size that no sample can stand for them."""

    def __init__(self, claim: int) -> None:
        super().__init__()
        self.claim = claim


OBJECT, RECORD, OPAQUE = Adapter(), Adapter(Role.RECORD), Adapter(Role.OPAQUE)

AdapterFor = Callable[[type], Adapter]
