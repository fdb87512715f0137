"""Runs a plain program under the supervisor, with no kernel."""

import hashlib
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from jupyter_memwatch.runner.confine.launch import Supervised
from jupyter_memwatch.runner.confine.rules import Effects, Rules


@dataclass
class Ran:
    printed: str
    effects: Effects
    folder: Path
    scratch: Path

    @property
    def files(self):
        """What the program left, by name. None stands for a file that it removed."""
        return {
            os.path.relpath(path, self.folder): place and content(Path(place))
            for path, place in self.effects.files.items()
        }


def confined(folder, code, *, unconfined=False, **rules):
    scratch = Path(mkdtemp(dir=folder.parent, prefix="scratch"))
    launcher = Supervised(Rules(str(folder), str(scratch), unconfined, **{"home": "/nowhere", **rules}))
    prefix, start = launcher.prepare()
    program = f"import os, shutil, socket, subprocess\nfrom pathlib import Path\n{textwrap.dedent(code)}"
    done = subprocess.run(
        [*prefix, sys.executable, "-S", "-c", program], cwd=start, capture_output=True, text=True
    )
    assert not done.stderr, done.stderr
    return Ran(done.stdout, launcher.effects(), folder, scratch)


def content(path):
    return f"→ {path.readlink()}" if path.is_symlink() else path.read_text(errors="replace")


def fingerprint(folder):
    """All that a change to a folder could alter."""
    found = {}
    for path in (folder, *folder.rglob("*")):
        status = path.lstat()
        digest = (
            hashlib.md5(path.read_bytes()).hexdigest() if path.is_file() and status.st_size < 10**8 else None
        )
        found[str(path)] = digest, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return found
