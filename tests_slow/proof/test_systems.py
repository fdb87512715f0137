"""Confinement with a container's restrictions, and what happens where there is none."""

import sys
from pathlib import Path

import pytest

from tests.runner.commands import compare

pytestmark = pytest.mark.usefixtures("isolated")

RESTRICTED = [sys.executable, Path(__file__).with_name("restricted.py")]
# Docker's defaults forbid these, or did in some release.
CONTAINER = "unshare,setns,mount,chroot,pivot_root,bpf,ptrace,process_vm_readv,pidfd_getfd,userfaultfd"
APPEND = "with open({!r}, 'a') as file: file.write({!r})"


def test_it_confines_with_no_privilege_and_no_namespace(tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    (log := folder / "log").write_text("old")
    done = compare(
        [APPEND.format(str(log), "a")], [APPEND.format("log", "b")], prefix=[*RESTRICTED, CONTAINER]
    )
    assert done.returncode == 4, done.stderr
    assert "The file log, line 1 changed: olda → oldb" in done.stdout
    assert log.read_text() == "old"

    outside = [APPEND.format("../outside", "a")]
    done = compare(outside, outside, prefix=[*RESTRICTED, CONTAINER])
    assert done.returncode == 2
    assert f"writes to {tmp_path / 'outside'}." in done.stderr
    assert not (tmp_path / "outside").exists()
    compare(outside, outside, "--unconfined", prefix=[*RESTRICTED, CONTAINER])
    assert (tmp_path / "outside").read_text().startswith("aa")


def test_where_nothing_can_confine_it_asks_and_works_in_a_copy():
    Path("log").write_text("old")
    versions = [APPEND.format("log", "a")], [APPEND.format("log", "b")]
    declined = compare(*versions, prefix=[*RESTRICTED, "seccomp"])
    assert declined.returncode == 2
    assert "can't confine" in declined.stderr
    assert "Before" not in declined.stderr
    done = compare(*versions, prefix=[*RESTRICTED, "seccomp"], input="y\n")
    assert done.returncode == 4, done.stderr
    assert "olda → oldb" in done.stdout
    assert Path("log").read_text() == "old"
