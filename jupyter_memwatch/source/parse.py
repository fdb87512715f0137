"""The one place where a user's text is parsed."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

MAX_SOURCE_LENGTH = 200_000

FILE_NAME = "<memwatch>"


def parse(source: str) -> ast.Module | None:
    """Return None if the text is too long, or is not Python."""
    if len(source) > MAX_SOURCE_LENGTH:
        return None
    with quietly():
        try:
            return ast.parse(source, FILE_NAME)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


@contextmanager
def quietly(file: str = FILE_NAME) -> Iterator[None]:
    """Silence the compiler's warnings about a file, which Python or IPython has given already.

    `catch_warnings` makes Python forget which warnings it has shown, so once-only warnings would repeat.
    """
    filters: Any = warnings.filters
    quiet = ("ignore", None, Warning, re.compile(re.escape(file.removesuffix(".py"))), 0)
    filters.insert(0, quiet)
    try:
        yield
    finally:
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(quiet)
