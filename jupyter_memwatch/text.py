"""Sizes, times and lists, as people type and read them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from fractions import Fraction
from pathlib import PurePath

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.model import Origin

MAX_SIZE_LENGTH = 40

_MAX_QUOTED_SOURCE = 100
_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+) *(%|b|[kmgt](?:i?b|i)?)?", re.ASCII | re.IGNORECASE)
_EXAMPLES = "Write it like 4GB, 4GiB, 500MB or 90%."


def parse_size(text: str, limit: int | None = None) -> int:
    """Return the bytes in `text`: 4GB is decimal, 4GiB and 4G are binary, 90% is of `limit`."""
    if len(text) > MAX_SIZE_LENGTH:
        raise Refusal(f"A size has at most {MAX_SIZE_LENGTH} characters. {_EXAMPLES}")
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise Refusal(f"{text!r} is not a size. {_EXAMPLES}")
    number, unit = Fraction(match[1]), (match[2] or "b").lower()
    if unit == "%":
        if number > 100:
            raise Refusal(f"{text!r} is more than the whole limit. Use 100% or less.")
        if limit is None:
            raise Refusal(f"The memory limit is unknown here, so {text!r} has no size. Write it like 4GB.")
        size = int(number * limit / 100)
    else:
        base = 1000 if unit[1:] == "b" else 1024
        size = int(number * base ** "bkmgt".index(unit[0]))
    if size <= 0:
        raise Refusal(f"A size must be above zero, and {text!r} is not. {_EXAMPLES}")
    return size


def format_size(size: float | None) -> str:
    """Write a size in decimal units: 750 MB, 1.5 GB, 2.25 GB, 12.4 GB."""
    if size is None:
        return "unknown"
    value, unit = float(abs(size)), "B"
    for larger in ("kB", "MB", "GB", "TB", "PB"):
        if value < 999.5:
            break
        value, unit = value / 1000, larger
    digits = f"{value:.3g}" if value < 999.5 and unit != "B" else f"{value:.0f}"
    return f"{'−' if size < 0 else ''}{digits} {unit}"


def format_change(change: float | None) -> str:
    """Write a size with a sign, on a rise too."""
    return ("+" if change is not None and change > 0 else "") + format_size(change)


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 48 * 3600 else f"{seconds / 86400:.0f} days"


def limit_name(source: str | None) -> str:
    """Return the words that go before a limit's size, as in "the machine's 16 GB"."""
    owners = {"host": "the machine's", "cgroup": "the container's or job's", "commit": "the commit limit of"}
    return owners.get(source or "", f"the {source} of")


def listing(items: Sequence[str], most: int = 4) -> str:
    """Join the items, as in "a, b and c"."""
    shown = [*items[: most - 1], f"{len(items) - most + 1:,} more"] if len(items) > most else items
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def cell_name(execution_count: int | None) -> str:
    return "an earlier cell" if execution_count is None else f"cell {execution_count}"


def in_cell(origin: Origin | None) -> str:
    """Return " in cell 3", or nothing if the cell has no number."""
    return "" if origin is None or origin.execution_count is None else f" in cell {origin.execution_count}"


def made_by(origin: Origin) -> str:
    """Quote where a variable was made, as in "from cell 3: X = raw / 255.0"."""
    first, _, rest = origin.source.partition("\n")
    more = " …" if rest or first[_MAX_QUOTED_SOURCE:] else ""
    return f"from {cell_name(origin.execution_count)}: {first[:_MAX_QUOTED_SOURCE]}{more}"


def overflow_command(path: str, arguments: Sequence[str] = ()) -> str:
    """A script's own arguments may be private, so a word stands for them."""
    command = shlex.join(["jupyter", "memwatch", "run", _as_argument(path), "--overflow"])
    return f"{command} -- ARGS" if arguments else command


def slim_command(notebook: str) -> str:
    path = PurePath(notebook)
    copy = path.parent / f"{path.stem}.slim{path.suffix or '.ipynb'}"
    return shlex.join(
        ["jupyter", "memwatch", "slim", _as_argument(notebook), "--output", _as_argument(str(copy))]
    )


def _as_argument(path: str) -> str:
    return "./" * path.startswith("-") + path


def without_underscores(labels: list[str]) -> list[str]:
    """Leave out IPython's _, __ and ___, which are other names for entries of Out."""
    return [label for label in labels if label.strip("_")] or labels[:1]
