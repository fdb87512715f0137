"""Writes a report, replacing an older one only once the new one is whole."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from jupyter_memwatch.codec import dumps
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.messages import Update
from jupyter_memwatch.model import Snapshot
from jupyter_memwatch.report.page import page


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def check_destination(path: Path) -> Path:
    if path.suffix.lower() not in (".html", ".json"):
        raise Refusal("A report needs a file name that ends in .html or .json, such as memory.html.")
    try:
        path = path.expanduser()
        if not path.parent.is_dir():
            raise Refusal(f"There is no folder {path.parent}. Make it, or choose another place.")
        if path.is_dir():
            raise Refusal(f"{path} is a folder. Choose another name.")
    except (OSError, RuntimeError) as error:
        raise Refusal(f"Can't use that file name ({error}). Choose another.") from None
    return path


def write(path: Path, content: Snapshot | Update) -> None:
    """A snapshot becomes JSON, and an update a page."""
    write_text(path, dumps(content, indent=2) + "\n" if isinstance(content, Snapshot) else page(content))


def write_text(path: Path, text: str) -> None:
    draft = path.with_name(f".memwatch-{os.getpid()}.tmp")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Refusal(f"Can't write {path}: {cause}. Choose another place.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
