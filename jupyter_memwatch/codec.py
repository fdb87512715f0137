"""Records to JSON and back."""

from __future__ import annotations

import dataclasses
import functools
import json
import types
from collections.abc import Mapping
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from jupyter_memwatch.model import derived

Record = TypeVar("Record")


def dumps(record: object, *, indent: int | None = None, derive: bool = True) -> str:
    """JSON text of a record, or of plain data that holds records. It is always ASCII."""
    return _encoder(indent, derive).encode(record)


def to_plain(record: object) -> Any:
    """A record as dicts and lists."""
    return json.loads(dumps(record))


def from_plain(kind: type[Record], plain: object) -> Record:
    """Rebuild a record, ignoring unknown keys. Raises ValueError if `plain` has another shape."""
    return cast("Record", _decode(kind, plain))


@functools.cache
def field_types(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


@functools.cache
def private_keys(kind: Any) -> dict[str, str]:
    """The fields that JSON has under `_view`, and their keys there."""
    fields = dataclasses.fields(kind)
    return {one.name: one.metadata["key"] or one.name for one in fields if one.metadata.get("in_view")}


@functools.cache
def derived_types(kind: type) -> dict[str, Any]:
    found = {name: member for name, member in vars(kind).items() if isinstance(member, derived)}
    return {name: get_type_hints(member.func)["return"] for name, member in found.items()}


@functools.cache
def _encoder(indent: int | None, derive: bool) -> json.JSONEncoder:
    separators = None if indent else (",", ":")
    default = functools.partial(_as_dict, derive)
    return json.JSONEncoder(default=default, indent=indent, separators=separators, check_circular=False)


@functools.cache
def _shape(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(kind), get_args(kind)


def _as_dict(derive: bool, record: Any) -> dict[str, Any]:
    if not hasattr(record, "__dataclass_fields__"):
        return dict(record)
    plain: dict[str, Any] = vars(record).copy()
    kind = record.__class__
    if keys := private_keys(kind):
        plain["_view"] = {key: plain.pop(name) for name, key in keys.items()}
        for name in derived_types(kind):
            plain.pop(name, None)  # where it is cached
            if derive:
                plain["_view"][name] = getattr(record, name)
    return plain


def _decode_record(kind: type, plain: dict[str, Any]) -> Any:
    view, keys = plain.get("_view", {}), private_keys(kind)
    if type(view) is not dict:
        raise ValueError(f"expected the _view of {kind.__name__}, found {type(view).__name__}")
    # A key that is public now may be under `_view` in a stored file.
    flat = view | {name: value for name, value in plain.items() if name not in keys}
    flat |= {name: view[key] for name, key in keys.items() if key in view}
    known = {name: _decode(hint, flat[name]) for name, hint in field_types(kind).items() if name in flat}
    try:
        return kind(**known)
    except TypeError as error:
        raise ValueError(str(error)) from None


def _decode(kind: Any, plain: Any) -> Any:
    if type(plain) is kind:
        return plain
    if kind is float and type(plain) is int and abs(plain) < 1e308:
        return float(plain)
    origin, arguments = _shape(kind)
    if origin in (types.UnionType, Union):  # records only use `X | None`
        return None if plain is None else _decode(arguments[0], plain)
    if origin is Literal and plain in arguments:
        return plain
    if origin is tuple and isinstance(plain, list):
        return tuple(_decode(arguments[0], item) for item in plain)
    if origin is Mapping and isinstance(plain, dict):
        return {key: _decode(arguments[1], value) for key, value in plain.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(plain, dict):
        return _decode_record(kind, plain)
    raise ValueError(f"expected {getattr(kind, '__name__', kind)}, found {type(plain).__name__}")
