"""A copy-on-write view of the user's files, which copies nothing until a trial changes it.

The first change in a folder gives it a *shadow* in the scratch folder, with an empty *stand-in* for each
entry, so that listings are right. A stand-in leads to the user's file until that is changed too.
"""

from __future__ import annotations

import errno
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from jupyter_memwatch.runner.confine.rules import SHADOWS, Forbidden, Rules, is_within
from jupyter_memwatch.runner.disk import data_ranges, has_room
from jupyter_memwatch.text import format_size

_MAX_LINKS = 40
_OWN_PROCESS = ("/proc/self", "/proc/thread-self")


class Mirror:
    """A *path* is as the user knows it, and its *place* is where the trial's version really is."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._region = rules, lru_cache(2**12)(rules.region)
        self._shadow_prefix = re.compile(rf"{re.escape(rules.scratch)}/{SHADOWS}/\d+(?=/|$)")
        self._prefixes: dict[str, str] = {}  # of the shadows of each region that has any
        self._originals: dict[str, str] = {}  # by stand-in
        self._entries: dict[str, list[str]] = {}  # of each of the user's folders, when it got its shadow
        self._copies: dict[str, tuple[str, int]] = {}  # the original, and the copy's mtime before any change
        self._folders: dict[str, tuple[str, bool]] = {}  # a cache for `resolve`
        self._untouched: set[str] = set()  # those of them that are the user's own
        self._shadows: set[str] = set()  # of the regions' tops, such as the working directory
        self.borrowed: set[str] = set()  # outside files that were opened for reading and writing

    def region(self, path: str) -> str | None:
        return path if path in self.borrowed else self._region(path)

    def is_untouched(self, spelling: str) -> bool:
        """Tell quickly whether Linux finds the right file by this spelling. False may be wrong."""
        if spelling in self._untouched or spelling in self._shadows:
            return True
        folder, _, name = spelling.rpartition("/")
        if folder not in self._untouched or spelling in self._prefixes or name == "..":
            return False
        try:
            os.readlink(spelling)
        except OSError:
            return True
        return False

    def resolve(self, spelling: str, thread: int, *, follow: bool = True) -> tuple[str, bool]:
        """Return the path that an absolute spelling means, and whether Linux would go astray on the way."""
        folder, _, name = spelling.rpartition("/")
        if (start := self._folders.get(folder)) is None:
            start = self._walk("", folder, thread, follow=True)
            if not folder.startswith(("/proc", "/dev")):  # those differ between processes
                self._folders[folder] = start
                place = self.place(start[0])
                is_real = place == start[0] == folder or not (start[1] or self._holds_region(place))
                if folder and is_real and not is_within(place, self._rules.scratch):
                    self._untouched.add(folder)
        path, is_diverted = self._walk(start[0], name, thread, follow=follow)
        return path or "/", is_diverted or start[1]

    def _holds_region(self, folder: str) -> bool:
        return any(os.path.dirname(top) == folder for top in self._prefixes)

    def _forget_folders(self) -> None:
        self._folders.clear()
        self._untouched.clear()

    def _walk(self, path: str, rest: str, thread: int, *, follow: bool) -> tuple[str, bool]:
        names, links, is_diverted = rest.split("/")[::-1], 0, False
        while names:
            name = names.pop()
            if name in ("", "."):
                continue
            if name == "..":
                os.stat(f"{self.place(path)}/")  # raises unless it is a folder
            parent, path = path, path.rpartition("/")[0] if name == ".." else f"{path}/{name}"
            if self._shadow_prefix.fullmatch(path):
                path, is_diverted = "", True
            elif path in _OWN_PROCESS and (names or follow):
                path = f"/proc/{thread}"
            place = self.place(path)
            is_diverted |= place != path
            if (names or follow) and (target := _link_target(place)):
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, "")
                names += target.split("/")[::-1]
                path = "" if target.startswith("/") else parent
        return path, is_diverted

    def place(self, path: str) -> str:
        stand_in, rest = self._nearest_stand_in(path)
        return self._originals[stand_in] + rest if stand_in else self._shadow(path)

    def _shadow(self, path: str) -> str:
        return self._prefixes.get(self.region(path) or "", "") + path

    def _nearest_stand_in(self, path: str) -> tuple[str | None, str]:
        shadow = above = self._shadow(path)
        while above.startswith(self._rules.scratch):
            if above in self._originals:
                return above, shadow[len(above) :]
            above = above.rpartition("/")[0]
        return None, ""

    def own(self, path: str, *, content: bool = True) -> str:
        """Make a path the trial's own, and return its place. Without `content`, a file stays a stand-in."""
        if (top := self.region(path)) and top not in self._prefixes:
            prefix = self._prefixes[top] = f"{self._rules.scratch}/{SHADOWS}/{len(self._prefixes)}"
            os.makedirs(os.path.dirname(prefix + top.rstrip("/")), exist_ok=True)
            self._forget_folders()
            if os.path.lexists(top):
                self._add_stand_in(prefix + top.rstrip("/"), top, is_folder=os.path.isdir(top))
        while (stand_in := self._nearest_stand_in(path)[0]) and os.path.isdir(stand_in):
            self._fill(stand_in)
        if content and stand_in == self._shadow(path):
            self._copy(stand_in, path)
        return self._shadow(path)

    def _add_stand_in(self, stand_in: str, original: str, *, is_folder: bool) -> None:
        if is_folder:
            os.mkdir(stand_in)
        else:
            os.close(os.open(stand_in, os.O_CREAT | os.O_WRONLY, 0o600))
        self._originals[stand_in] = original

    def _fill(self, shadow: str) -> None:
        original = self._originals[shadow]
        entries = list(os.scandir(original))
        for entry in entries:
            if entry.is_symlink():
                os.symlink(os.readlink(entry), f"{shadow}/{entry.name}")
                self._note_copy(f"{shadow}/{entry.name}", entry.path)
            else:
                self._add_stand_in(f"{shadow}/{entry.name}", entry.path, is_folder=entry.is_dir())
        del self._originals[shadow]
        if original in self._prefixes:
            self._shadows.add(shadow)
        self._entries[original] = [entry.name for entry in entries]
        self._forget_folders()

    def _copy(self, stand_in: str, path: str) -> None:
        original = self._originals[stand_in]
        status = os.stat(original)
        if not stat.S_ISREG(status.st_mode):
            raise Forbidden(f"writes to {path}, which is no ordinary file")
        if not has_room(self._rules.scratch, size := status.st_blocks * 512):
            raise Forbidden(
                f"opens {path} for writing, and its copy needs {format_size(size)} that the disk lacks. "
                "Open it read-only, or set TMPDIR to a folder with room"
            )
        with open(original, "rb") as source, open(stand_in, "wb", buffering=0) as copy:
            copy.truncate(status.st_size)
            for start, end in data_ranges(source.fileno()):
                copy.seek(start)
                while sent := os.sendfile(copy.fileno(), source.fileno(), start, end - start):
                    start += sent
        shutil.copystat(original, stand_in)
        del self._originals[stand_in]
        self._note_copy(stand_in, original)

    def _note_copy(self, copy: str, original: str) -> None:
        self._copies[copy] = original, os.lstat(copy).st_mtime_ns

    def empty(self, place: str) -> None:
        """Let a stand-in be an empty file of the trial's own, since it is about to be overwritten."""
        if (original := self._originals.get(place)) and os.path.isfile(original):
            if not os.access(original, os.W_OK):
                raise OSError(errno.EACCES, "")
            shutil.copymode(self._originals.pop(place), place)

    def note_move(self, old: str | None, new: str | None = None) -> None:
        """Follow a change of names: with no `old` an entry was made, and with no `new` it was removed."""
        self._forget_folders()
        if old is None or old == new:
            return
        self._copies.pop(old, None)
        self._shadows.discard(old)
        if new:
            self._originals.pop(new, None)
            self._copies.pop(new, None)
        is_folder = new and os.path.isdir(new)
        inside = [one for one in self._originals if is_within(one, old)] if is_folder else [old]
        for stand_in in inside:
            if (original := self._originals.pop(stand_in, None)) and new:
                self._originals[new + stand_in[len(old) :]] = original

    def changes(self) -> Iterator[tuple[str, str | None]]:
        """Yield each file that was made, changed or removed, with its place if it still exists."""
        for top in self._prefixes:
            yield from self._changes(top, top)

    def _changes(self, path: str, top: str) -> Iterator[tuple[str, str | None]]:
        place = self.place(path)
        if place == path or self.region(path) != top:
            return
        for name in {*_listing(place), *self._entries.get(path, _listing(path))}:
            yield from self._changes(os.path.join(path, name), top)
        if not _is_file(place):
            if _is_file(path):
                yield path, None
        elif self._copies.get(place) != (path, os.lstat(place).st_mtime_ns):
            yield path, place


def _link_target(place: str) -> str | None:
    try:
        target = os.readlink(place)
    except OSError:
        return None
    # What /proc says of a pipe or a deleted file is no path.
    is_nameless = place.startswith("/proc/") and (":[" in target or target.endswith(" (deleted)"))
    return None if is_nameless or target.startswith("anon_inode:") else target


def _listing(place: str) -> list[str]:
    with suppress(OSError):
        return [] if os.path.islink(place) else os.listdir(place)
    return []


def _is_file(place: str) -> bool:
    return os.path.islink(place) or os.path.isfile(place)
