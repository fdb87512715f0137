"""Looking at variables relies on each Python's frames, so it is tried on each."""

import os
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.peaks.looked_at import SCENES
from tests.support.environments import ROOT, require_python


# 3.14, which most machines must download, is in tests_slow/pythons.
@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13"])
def test_a_look_keeps_nothing_alive_and_changes_nothing(version, tmp_path):
    check_looks(version, tmp_path)


def check_looks(version, tmp_path):
    python = require_python(version)
    # psutil has one build for every Python. The bare package keeps IPython and the rest out.
    (tmp_path / "psutil").symlink_to(Path(psutil.__file__).parent)
    (tmp_path / "jupyter_memwatch").mkdir()
    (tmp_path / "jupyter_memwatch/__init__.py").write_text(f"__path__ = [{str(ROOT / 'jupyter_memwatch')!r}]")
    done = subprocess.run(
        [python, Path(__file__).with_name("looked_at.py")],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.stdout.split() == [scene.__name__ for scene in SCENES], done.stderr
