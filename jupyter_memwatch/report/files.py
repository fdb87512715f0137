"""Writes a report or a notebook, replacing an older one only once the new one is whole."""

from __future__ import annotations

import os
import secrets
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from jupyter_memwatch import privacy
from jupyter_memwatch.codec import dumps
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.messages import Plan, Update
from jupyter_memwatch.model import Snapshot
from jupyter_memwatch.report.page import page

Sources = Iterable[Path | str | None]


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def check_destination(path: Path, *notebooks: Path, suffixes: Sequence[str] = (".html", ".json")) -> Path:
    """Refuse a file that can't be written, or is one of the notebooks, before runs that may take hours."""
    if path.suffix.lower() not in map(str.lower, suffixes):
        raise Refusal(f"The file's name must end in {' or '.join(suffixes)}, such as memory{suffixes[0]}.")
    try:
        path = path.expanduser()
        if not path.parent.is_dir():
            raise Refusal(f"There is no folder {path.parent}. Make it, or choose another place.")
        if not os.access(path.parent, os.W_OK):
            raise Refusal(f"Can't write in {path.parent}. Choose another place.")
        if path.is_dir():
            raise Refusal(f"{path} is a folder. Choose another name.")
        if path.exists() and any(map(path.samefile, notebooks)):
            raise Refusal(f"{path} would replace the notebook. Choose another name.")
    except (OSError, RuntimeError, ValueError) as error:
        raise Refusal(f"Can't use that file name ({error}). Choose another.") from None
    return path


def write_report(path: Path, content: Snapshot | Update, sources: Sources, plan: Plan | None = None) -> None:
    """A snapshot becomes JSON, and an update a page, which has the plan's edits too."""
    content = privacy.hide_record(content)
    text = dumps(content, indent=2) + "\n" if isinstance(content, Snapshot) else page(content, plan)
    write(path, text.encode(), sources)


def write(path: Path, content: bytes, sources: Sources) -> None:
    """Let nobody read the file who can't read each of its sources, and the file that it replaces."""
    draft = path.with_name(f".memwatch-{secrets.token_hex(4)}.tmp")
    try:
        draft.touch(exist_ok=False)  # to see which mode and group a new file gets here
        mode = _narrowest(path, draft.stat(), sources)
        draft.unlink()  # someone may have opened it already
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
        draft.replace(path)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Refusal(f"Can't write {path}: {cause}. Choose another place.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _narrowest(path: Path, new: os.stat_result, sources: Sources) -> int:
    """A source that can't be found is taken to be private."""
    mode = new.st_mode
    for source in sources:
        mode &= _open_bits(Path(source), new.st_gid, path) if source and Path(source).exists() else 0
    if path.exists():
        mode &= _open_bits(path, new.st_gid, path)
    return mode & 0o066 | 0o600


def _open_bits(file: Path, group: int, beside: Path) -> int:
    """Return a file's mode, less what a closed folder above it or another group takes away."""
    known, shared = file.stat(), beside.resolve().parents
    if any(not one.stat().st_mode & stat.S_IXOTH for one in file.resolve().parents if one not in shared):
        return 0
    return known.st_mode if known.st_gid == group or known.st_mode & stat.S_IROTH else 0
