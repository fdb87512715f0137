"""The two ways to give a trial its folder: under the supervisor, or as a plain copy."""

from __future__ import annotations

import json
import os
import platform
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.runner.confine.rules import SHADOWS, Effects, Rules
from jupyter_memwatch.runner.disk import has_room
from jupyter_memwatch.runner.scratch import remove
from jupyter_memwatch.text import format_size


class Supervised:
    def __init__(self, rules: Rules) -> None:
        self._rules, self._record = rules, Path(rules.scratch, "effects.json")

    def prepare(self) -> tuple[list[str], Path]:
        """Return what goes before the kernel's command, and the folder to start it in."""
        self._record.unlink(missing_ok=True)
        module, rules = f"{__package__}.supervisor", json.dumps(asdict(self._rules))
        return [sys.executable, "-m", module, rules, str(self._record)], Path(self._rules.scratch)

    def effects(self) -> Effects | None:
        """Return None if the supervisor was killed."""
        return Effects(**json.loads(self._record.read_text())) if self._record.exists() else None


def can_supervise(scratch: Path) -> bool:
    """Try it on a folder of our own."""
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return False
    (folder := scratch / "probe").mkdir()
    (own_scratch := scratch / "probe-scratch").mkdir()
    supervised = Supervised(Rules(str(folder), str(own_scratch)))
    prefix, start = supervised.prepare()
    with suppress(subprocess.TimeoutExpired):
        command = ["/bin/sh", "-c", ': > "$0"', str(folder / "written")]
        subprocess.run([*prefix, *command], cwd=start, capture_output=True, timeout=60)
    effects, written = supervised.effects(), folder / "written"
    works = bool(effects and str(written) in effects.files and not written.exists())
    remove(own_scratch)
    return works


class Copied:
    """It keeps relative paths from the user's folder, and stops nothing else."""

    def __init__(self, rules: Rules) -> None:
        self._folder, self._scratch = Path(rules.folder), Path(rules.scratch)
        self._copy = self._scratch / SHADOWS / self._folder.relative_to(self._folder.anchor)
        self._as_copied: dict[Path, tuple[int, int]] = {}
        size = sum(size for size, _ in self._files(self._folder).values())
        if not has_room(self._scratch, 2 * size):
            raise Refusal(
                f"Each run needs a copy of {self._folder} ({format_size(size)}), and the disk is too full. "
                "Move the notebook to a smaller folder, or set TMPDIR to a folder with room."
            )

    def prepare(self) -> tuple[list[str], Path]:
        try:
            shutil.copytree(self._folder, self._copy, symlinks=True, ignore=self._not_copied)
        except OSError as error:
            raise Refusal(f"Can't copy {self._folder}: {error}") from None
        for real, copy in zip(self._folder.parents, self._copy.parents, strict=False):
            with suppress(OSError):  # so that ../data can be read
                for name in set(os.listdir(real)) - set(os.listdir(copy)):
                    (copy / name).symlink_to(real / name)
        for link in (self._copy / name for name in self._files(self._copy)):
            if link.is_symlink() and (target := link.resolve()).is_relative_to(self._folder):
                link.unlink()  # or a write through it would reach the user's own file
                link.symlink_to(self._copy / target.relative_to(self._folder))
        self._as_copied = self._files(self._copy)
        return [], self._copy

    def effects(self) -> Effects | None:
        now, before = self._files(self._copy), self._as_copied
        changed = (one for one in now.keys() | before.keys() if now.get(one) != before.get(one))
        places = {str(self._folder / one): str(self._copy / one) if one in now else None for one in changed}
        return Effects(files=places)

    def _not_copied(self, parent: str, names: list[str]) -> list[str]:
        paths = (Path(parent, name) for name in names)
        return [path.name for path in paths if path == self._scratch or path.is_socket() or path.is_fifo()]

    def _files(self, top: Path) -> dict[Path, tuple[int, int]]:
        paths = (Path(parent, name) for parent, folders, names in os.walk(top) for name in names + folders)
        paths = (path for path in paths if path.is_symlink() or not path.is_dir())
        statuses = ((path.relative_to(top), path.lstat()) for path in paths)
        return {name: (status.st_size, status.st_mtime_ns) for name, status in statuses}
