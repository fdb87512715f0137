"""A value's *description*: plain data that another process can compare, with the bulk in a store of chunks.

None, numbers, short strings and small containers of these describe themselves.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_hexdigest

from jupyter_memwatch.runner.disk import has_room

Chunk = str | bytes  # its name in the store, or if it is small the bytes themselves

_SMALL = 2048


@dataclass(frozen=True)
class Number:
    """One of numpy's scalars."""

    dtype: str
    value: Any


@dataclass(frozen=True)
class Array:
    """Numbers in C order. The shape alone decides where a chunk ends."""

    kind: str
    dtype: str
    stored_as: str  # numpy's type
    shape: tuple[int, ...]
    chunks: tuple[Chunk, ...]


@dataclass(frozen=True)
class Items:
    """A container or a column, in pickled lists of descriptions. A dictionary's items are pairs."""

    kind: str
    dtype: str
    shape: tuple[int, ...]
    chunks: tuple[Chunk, ...]


@dataclass(frozen=True)
class Long:
    """A long string, or many bytes."""

    is_text: bool
    chunks: tuple[Chunk, ...]


@dataclass(frozen=True)
class Object:
    """Anything else. One that holds no results, such as a function or a lock, has no parts."""

    kind: str
    parts: dict[str, Any]  # by how they are written after a name: ".coef_" or "['price']"


@dataclass(frozen=True)
class Unreadable:
    kind: str


class Store:
    """Keeps chunks by their hash, so that what an earlier run has stored is not written again."""

    def __init__(self, folder: Path, earlier: Sequence[Path] = ()) -> None:
        self.folders = (folder, *earlier)
        self._places = {path.name: path for one in self.folders if one.is_dir() for path in one.iterdir()}

    def put(self, content: bytes | memoryview) -> Chunk:
        if len(content) <= _SMALL:
            return bytes(content)
        name, folder = xxh3_128_hexdigest(content), self.folders[0]
        # With no room, the hash still shows whether two chunks are the same.
        if name not in self._places and has_room(folder, len(content)):
            (folder / name).write_bytes(content)
            self._places[name] = folder / name
        return name

    def get(self, chunk: Chunk) -> bytes:
        """Raise FileNotFoundError if there was no room for it."""
        if isinstance(chunk, bytes):
            return chunk
        return self._places.get(chunk, self.folders[0] / chunk).read_bytes()

    def put_description(self, description: object) -> Chunk:
        return self.put(pickle.dumps(description, 4))

    def get_description(self, chunk: Chunk) -> Any:
        return _Unpickler(io.BytesIO(self.get(chunk))).load()


class _Unpickler(pickle.Unpickler):
    """What a confined trial wrote must run no code here."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = (Number, Array, Items, Long, Object, Unreadable, complex)
        return {kind.__name__: kind for kind in allowed}[name]
