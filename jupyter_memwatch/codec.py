"""Records to JSON and back."""

from __future__ import annotations

import dataclasses
import functools
import json
import types
from collections.abc import Mapping
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

Record = TypeVar("Record")


def dumps(record: object, *, indent: int | None = None) -> str:
    """JSON text of a record, or of plain data that holds records. It is always ASCII."""
    return json.dumps(record, default=_as_dict, indent=indent, separators=None if indent else (",", ":"))


def to_plain(record: object) -> Any:
    """A record as dicts and lists."""
    return json.loads(dumps(record))


def from_plain(kind: type[Record], plain: object) -> Record:
    """Rebuild a record, ignoring unknown keys. Raises ValueError if `plain` has another shape."""
    return cast("Record", _decode(kind, plain))


@functools.cache
def field_types(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _as_dict(record: object) -> dict[str, Any]:
    return (
        vars(record) if hasattr(record, "__dataclass_fields__") else dict(cast("Mapping[str, Any]", record))
    )


def _decode(kind: Any, plain: Any) -> Any:
    if type(plain) is kind:
        return plain
    if kind is float and type(plain) is int and abs(plain) < 1e308:
        return float(plain)
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (types.UnionType, Union):  # records only use `X | None`
        return None if plain is None else _decode(arguments[0], plain)
    if origin is Literal and plain in arguments:
        return plain
    if origin is tuple and isinstance(plain, list):
        return tuple(_decode(arguments[0], item) for item in plain)
    if origin is Mapping and isinstance(plain, dict):
        return {key: _decode(arguments[1], value) for key, value in plain.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(plain, dict):
        known = {
            name: _decode(hint, plain[name]) for name, hint in field_types(kind).items() if name in plain
        }
        try:
            return kind(**known)
        except TypeError as error:
            raise ValueError(str(error)) from None
    raise ValueError(f"expected {getattr(kind, '__name__', kind)}, found {type(plain).__name__}")
