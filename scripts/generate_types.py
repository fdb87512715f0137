"""Write the front end's types from the records in model.py and messages.py, or check them."""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin

from jupyter_memwatch import messages, model
from jupyter_memwatch.codec import derived_types, field_types, private_keys

TARGET = Path(__file__).resolve().parents[1] / "labextension" / "src" / "view" / "records.ts"
HEADER = "// Written by scripts/generate_types.py from model.py and messages.py. Do not edit.\n"
SCALARS = {int: "number", float: "number", str: "string", bool: "boolean", type(None): "null"}


def typescript(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (types.UnionType, Union):
        return " | ".join(map(typescript, arguments))
    if origin is Literal:
        return " | ".join(map(json.dumps, arguments))
    if origin is tuple and arguments[1:] == (...,):
        return f"ReadonlyArray<{typescript(arguments[0])}>"
    if origin is Mapping:
        return f"Readonly<Record<{typescript(arguments[0])}, {typescript(arguments[1])}>>"
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return hint.__name__
    if hint in SCALARS:
        return SCALARS[hint]
    raise TypeError(f"{hint} has no TypeScript form. Add one to {Path(__file__).name}.")


def interface(name: str, fields: Mapping[str, str]) -> str:
    body = "".join(f"  readonly {key}: {kind};\n" for key, kind in fields.items())
    return f"export interface {name} {{\n{body}}}\n"


def is_own(record: type, module: str) -> bool:
    return record.__module__ == module and dataclasses.is_dataclass(record)


def interfaces() -> Iterator[str]:
    for module in (model, messages):
        for record in vars(module).values():
            if isinstance(record, type) and is_own(record, module.__name__):
                fields = {name: typescript(hint) for name, hint in field_types(record).items()}
                if view := {key: fields.pop(name) for name, key in private_keys(record).items()}:
                    view |= {name: typescript(hint) for name, hint in derived_types(record).items()}
                    fields["_view"] = f"{record.__name__}View"
                    yield interface(fields["_view"], view)
                yield interface(record.__name__, fields)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the file differs")
    parser.add_argument("target", nargs="?", type=Path, default=TARGET)
    options = parser.parse_args()
    constants = {"NEAR_LIMIT": model.NEAR_LIMIT, "VERSION": messages.VERSION}
    exports = "".join(f"export const {name} = {json.dumps(value)};\n" for name, value in constants.items())
    text = "\n".join([HEADER, exports, *interfaces()])
    if not options.check:
        options.target.write_text(text, encoding="utf-8")
    elif not options.target.exists() or options.target.read_text(encoding="utf-8") != text:
        sys.exit(f"{options.target} is out of date. Run: python scripts/generate_types.py")


if __name__ == "__main__":
    main()
