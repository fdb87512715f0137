"""What a trial may do, and the record of what it did."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, field

SHADOWS = "shadows"  # in the scratch folder: all that the trial wrote
ENTERING = getattr(os, "O_DSYNC", 0)  # opening a folder with this flag asks for its shadow

_CACHE_SETTINGS = (
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "IPYTHONDIR", "MPLCONFIGDIR"),
    *("KERAS_HOME", "TORCH_HOME", "HF_HOME", "TORCH_EXTENSIONS_DIR", "JOBLIB_TEMP_FOLDER"),
)


class Forbidden(Exception):
    """The trial must stop. The message completes "The notebook ..."."""


@dataclass(frozen=True)
class Rules:
    """The paths are absolute, with no symbolic link in them."""

    folder: str
    scratch: str
    unconfined: bool = False
    home: str = ""
    caches: tuple[str, ...] = ()
    temporary: tuple[str, ...] = ()
    bytecode: str = ""  # Python's own cache, if it is kept apart from the sources

    @classmethod
    def here(cls, folder: str, scratch: str, *, unconfined: bool) -> Rules:
        def real(*paths: str) -> tuple[str, ...]:
            return tuple(os.path.realpath(os.path.expanduser(path)) for path in paths if path)

        caches = (path for name, path in os.environ.items() if name in _CACHE_SETTINGS or "_CACHE" in name)
        return cls(
            folder=os.path.realpath(folder),
            scratch=os.path.realpath(scratch),
            unconfined=unconfined,
            home=real("~")[0],
            caches=real(*filter(os.path.isabs, caches)),
            temporary=real("/tmp", "/var/tmp", os.environ.get("TMPDIR", "")),
            bytecode="".join(real(os.environ.get("PYTHONPYCACHEPREFIX", ""))),
        )

    def region(self, path: str) -> str | None:
        """Return the top of the tree, if any, in which the trial's changes to this path go to a copy."""
        if is_within(path, self.scratch) or path.startswith(("/proc/", "/dev/", "/sys/")):
            return None
        if is_within(path, self.folder):
            return self.folder
        if self.unconfined or (self.bytecode and is_within(path, self.bytecode)):
            return None
        return self.cache(path) or self._temporary(path)

    def cache(self, path: str) -> str | None:
        """Return the cache folder that holds a path. Libraries keep theirs hidden in the home folder."""
        home = self.home.rstrip("/")
        if path.startswith(f"{home}/."):
            return f"{home}/{path[len(home) + 1 :].partition('/')[0]}"
        holding = (one for one in self.caches if is_within(path, one) and not is_within(self.folder, one))
        return min(holding, key=len, default=None)

    def _temporary(self, path: str) -> str | None:
        """Treat a tree that holds the notebook or the home folder as the user's work, even under /tmp."""
        top = max((one for one in self.temporary if is_within(path, one)), key=len, default=None)
        if top is None or path == top:
            return top
        branch = f"{top}/{path[len(top) + 1 :].partition('/')[0]}"
        return None if is_within(self.folder, branch) or is_within(self.home, branch) else top


@dataclass
class Effects:
    """What a trial did beyond its kernel."""

    refusal: str | None = None
    # For each file that it made, changed or removed: where the new content is, if there is any.
    files: dict[str, str | None] = field(default_factory=dict)
    contacts: dict[str, float] = field(default_factory=dict)  # when it last reached each outside address

    def note_contact(self, address: str) -> None:
        self.contacts[address] = time.time()


def is_within(path: str, folder: str) -> bool:
    return path.startswith(folder) and (path[len(folder) : len(folder) + 1] in ("", os.sep) or folder == "/")
