"""The control groups, version 1 or 2, that limit a process's memory."""

from __future__ import annotations

import contextlib
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from jupyter_memwatch.probes import process
from jupyter_memwatch.probes.process import counter, read_text


class Files(NamedTuple):
    limit: str
    usage: str
    kills: str
    stat_prefix: str


_V1 = Files("memory.limit_in_bytes", "memory.usage_in_bytes", "memory.oom_control", "total_")
_V2 = Files("memory.max", "memory.current", "memory.events", "")


class Group(NamedTuple):
    folder: str
    files: Files
    topmost: bool  # its ancestors, if it has any, are not mounted

    def limit(self) -> int | None:
        """Version 1 says "no limit" with a huge number, which is passed on."""
        own = self._number(self.files.limit)
        if self.topmost and self.files is _V1:
            inherited = counter(self._read("memory.stat"), "hierarchical_memory_limit")
            return min(filter(None, (own, inherited)), default=None)
        return own

    def used(self) -> int | None:
        """Usage without the file cache, which is dropped before anything is killed."""
        usage = self._number(self.files.usage)
        if usage is None:
            return None
        stat, prefix = self._read("memory.stat"), self.files.stat_prefix
        cached = sum(counter(stat, prefix + key) or 0 for key in ("inactive_file", "active_file"))
        return max(0, usage - cached)

    def kills(self) -> int | None:
        """How many of the group's processes any out-of-memory killer has ended."""
        return counter(self._read(self.files.kills), "oom_kill")

    def _number(self, name: str) -> int | None:
        text = self._read(name).strip()
        return int(text) if text.isdecimal() else None

    def _read(self, name: str) -> str:
        try:
            return read_text(f"{self.folder}/{name}")
        except OSError:
            return ""


def groups_of(pid: int) -> list[Group]:
    """The process's own group, then each ancestor: under Slurm the limit is several levels up."""
    try:
        memberships = read_text(f"{process.PROC}/{pid}/cgroup")
        mountinfo = read_text(f"{process.PROC}/{pid}/mountinfo")
    except OSError:
        return []
    # A hybrid host has both lines, and counts memory in version 1.
    if found := re.search(r"^\d+:(?:[^:\n]*,)?memory(?:,[^:\n]*)?:(.*)", memberships, re.MULTILINE):
        files = _V1
    elif found := re.search(r"^0::(.*)", memberships, re.MULTILINE):
        files = _V2
    else:
        return []
    mounts = _mounts(mountinfo, files)
    chains = []
    for root, mount_point in mounts:
        # Matched literally: Colab's group is "/../../jupyter-children", and so is the root of its mount.
        with contextlib.suppress(ValueError):
            below = PurePosixPath(found[1]).relative_to(root)
            if ".." not in below.parts:
                chains.append([mount_point / level for level in (below, *below.parents)])
    folders = max(chains, key=len, default=[])
    return [Group(str(folder), files, topmost=folder == folders[-1]) for folder in folders]


def _mounts(mountinfo: str, files: Files) -> list[tuple[PurePosixPath, PurePosixPath]]:
    """The root and mount point of each mount of the hierarchy."""
    mounts = []
    for line in mountinfo.splitlines():
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or not filesystem:
            continue
        kind, options = filesystem[0], filesystem[-1].split(",")
        if (kind == "cgroup" and "memory" in options) if files is _V1 else kind == "cgroup2":
            mounts.append((_unescape(mount[3]), _unescape(mount[4])))
    return mounts


def _unescape(field: str) -> PurePosixPath:
    return PurePosixPath(re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field))
