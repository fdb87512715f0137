"""The one place where a user's text is parsed."""

from __future__ import annotations

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

MAX_SOURCE_LENGTH = 200_000

_FILE_NAME = "<memwatch>"
_QUIET = ("ignore", None, Warning, re.compile(_FILE_NAME), 0)


def parse(source: str) -> ast.Module | None:
    """Return None if the text is too long, or is not Python."""
    if len(source) > MAX_SOURCE_LENGTH:
        return None
    # IPython has already warned of a bad escape. `catch_warnings` would silence ours too, but it makes Python
    # forget which warnings it has shown, so the user's once-only warnings would repeat.
    filters: Any = warnings.filters
    filters.insert(0, _QUIET)
    try:
        return ast.parse(source, _FILE_NAME)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    finally:
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(_QUIET)
