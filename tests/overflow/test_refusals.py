"""Where overflow can't work, it says why and what to do, and all else goes on."""

import ctypes
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from jupyter_memwatch.overflow import build, folder, library
from jupyter_memwatch.overflow.family import Family, Member
from jupyter_memwatch.overflow.library import Unavailable

ALLOCATOR = """
#include <stddef.h>
void *__libc_malloc(size_t);
void *malloc(size_t size) { return __libc_malloc(size); }
"""


def refusal(function, *arguments):
    with pytest.raises(Unavailable) as raised:
        function(*arguments)
    return f"{raised.value}. {raised.value.remedy}"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--dir /dev/shm", "/dev/shm is on tmpfs, which is RAM itself. Name a folder on a local disk"),
        ("--dir 'no such folder'", "no such folder is not a folder"),
        ("--dir", "--dir needs a folder"),
        ("--fast", "--fast is not an option"),
        ("50", "Write 50% for a share of the limit, or 50GB"),
        ("2GB", "above the limit of 400 MB, so overflow would come too late"),
        ("much", "'much' is not a size"),
    ],
)
def test_a_bad_line_names_its_cause_and_changes_nothing(shared_kernel, line, said):
    assert said in shared_kernel.run(f"%memwatch overflow {line}", check=False).stderr
    assert shared_kernel.snapshot()["_view"]["overflow_from"] is None


@pytest.mark.parametrize("line", ["100 MB --dir 'my é, #1'  # why not", '--dir="my é, #1/" 25%'])
def test_a_line_as_people_type_it(shared_kernel, line):
    (shared_kernel.folder / "my é, #1").mkdir(exist_ok=True)
    text = shared_kernel.run(f"%memwatch overflow {line}\n%memwatch overflow OFF").text
    assert f"Past 100 MB of RAM, memory goes to private files in {shared_kernel.folder}/my é, #1," in text


def test_a_network_folder_is_refused_and_the_default_moves_on(tmp_path, monkeypatch):
    real = folder.file_system_of
    monkeypatch.setattr(
        folder, "file_system_of", lambda path: 0x6969 if path == str(tmp_path) else real(path)
    )
    assert "is on NFS" in refusal(folder.choose_folder, str(tmp_path))
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert folder.choose_folder(None) == str(tmp_path / "home")


def pretend_disk(monkeypatch, total, used, free, setting=""):
    """The sizes are in GB."""
    disk = SimpleNamespace(total=total * 10**9, used=used * 10**9, free=free * 10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    monkeypatch.setenv("MEMWATCH_KEEP_FREE", setting)


@pytest.mark.parametrize(
    ("disk", "room"),
    [
        pytest.param((100, 60, 40), 25, id="15% by default"),
        pytest.param((100, 58, 35), 20, id="the usual share is kept for root"),
        pytest.param((1000, 55, 35), 20, id="most is kept for root"),
        pytest.param((100, 90, 10, " 2 GB"), 8, id="a size"),
        pytest.param((100, 90, 10, "5%"), 5, id="a share"),
    ],
)
def test_the_room_on_a_disk(tmp_path, monkeypatch, disk, room):
    pretend_disk(monkeypatch, *disk)
    assert folder.room_in(folder.choose_folder(str(tmp_path))) == pytest.approx(room * 10**9)


@pytest.mark.parametrize(
    ("disk", "said"),
    [
        ((100, 86, 14), "has 14 GB free, and overflow leaves 15 GB (see MEMWATCH_KEEP_FREE)"),
        ((100, 95, 0), "is on a full disk"),
        ((100, 0, 100, "99999999TB"), "has 100 GB free, and overflow leaves 100 GB"),
        ((100, 50, 50, "some"), "MEMWATCH_KEEP_FREE can't be read. 'some' is not a size"),
    ],
)
def test_a_disk_with_no_room_is_refused(tmp_path, monkeypatch, disk, said):
    pretend_disk(monkeypatch, *disk)
    assert said in refusal(folder.choose_folder, str(tmp_path))


def test_the_library_leaves_free_what_is_set(start_kernel):
    """Python sees a vast disk, of which 90% is more than the real one has, however full that is."""
    kernel = start_kernel(env={"MEMWATCH_KEEP_FREE": "90%"})
    kernel.run("import numpy as np, shutil, types")
    kernel.run("shutil.disk_usage = lambda _: types.SimpleNamespace(total=10**18, used=0, free=10**18)")
    kernel.run("%memwatch overflow 100MB")
    result = kernel.run("np.ones(30_000_000)", check=False)
    assert result.error == "MemoryError"
    assert "no more room on its disk: it leaves 900 PB free" in result.text


def test_other_systems_are_named(monkeypatch):
    monkeypatch.setattr(os, "uname", None)
    monkeypatch.setattr(
        library.os, "uname", lambda: SimpleNamespace(version="#1 SMP Sun Jan 10 15:06:54 PST 2016")
    )
    assert "gVisor" in refusal(library.check_system)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "it needs Linux. This system pages to disk by itself" in refusal(library.check_system)


def test_a_failed_build_leaves_its_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert build.build(tmp_path).name == build.EXCUSE
    monkeypatch.setattr(library, "PATH", tmp_path / build.LIBRARY)
    assert "not built at install (no-such-compiler: No such file" in refusal(library.check_system)


def test_another_allocator_is_named_and_the_guard_still_interrupts(tmp_path, start_kernel):
    other = tmp_path / "libother.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", other], input=ALLOCATOR, text=True, check=True
    )
    kernel = start_kernel(env={"LD_PRELOAD": str(other)})
    said = kernel.run("%memwatch overflow", check=False).stderr
    assert f"another allocator has replaced glibc's ({other}). Start the kernel without it" in said
    assert "can't stop a single call into C, because another" in kernel.run("%memwatch guard 300MB").text
    grow = "import time\nkept = []\nfor _ in range(200): kept.append(b'x' * 4_000_000); time.sleep(0.01)"
    assert kernel.run(grow, check=False).error == "KeyboardInterrupt"


def test_python_and_c_agree_on_the_shared_memory(tmp_path):
    places = [(kind, name) for kind in (Member, Family) for name, _ in kind._fields_]
    checks = [f"offsetof({kind.__name__}, {name}) == {getattr(kind, name).offset}" for kind, name in places]
    checks.append(f"sizeof(Family) == {ctypes.sizeof(Family)}")
    source = '#include "overflow.h"\n#include <stddef.h>\n' + "".join(
        f'_Static_assert({one}, "");' for one in checks
    )
    command = ["cc", "-fsyntax-only", f"-I{build.HERE}/native", "-xc", "-"]
    assert subprocess.run(command, input=source, text=True).returncode == 0
