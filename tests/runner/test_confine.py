"""A confined program sees the user's folder as it is, changes none of it, and reaches nothing else."""

import random
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.runner.confined import confined, content, fingerprint

NAMES = ["a", "b", "d", "e", "d/a", "d/b", "d/e", "d/e/a", "e/a", "link", "link/a", "d/../b"]
OPERATIONS = [
    "open({0}).read()",
    "open({0}, 'w').write('new')",
    "open({0}, 'a').write('more')",
    "open({0}, 'r+').write('x')",
    "open({0}, 'x').write('only')",
    "os.truncate({0}, 1)",
    "os.remove({0})",
    "os.mkdir({0})",
    "os.rmdir({0})",
    "os.rename({0}, {1})",
    "os.rename({0}, {1})",
    "os.symlink('a', {0})",
    "os.chmod({0}, 0o750) or os.stat({0}).st_mode",
    "os.utime({0}, (5, 5)) or os.stat({0}).st_mtime",
    "shutil.rmtree({0})",
    "shutil.copy2({0}, {1}) and None",
    "(os.path.isfile({0}) and os.path.getsize({0}), os.path.islink({0}), os.path.isdir({0}))",
    "sorted((one.name, one.is_dir(), one.is_symlink()) for one in os.scandir({0}))",
]


@pytest.fixture
def folder(tmp_path):
    return fill(tmp_path / "my project é")


def fill(folder):
    (folder / "d/e").mkdir(parents=True)
    for name in ("a", "b", "d/a", "d/e/a"):
        (folder / name).write_text(f"old {name}")
    (folder / "link").symlink_to("d")
    return folder


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return {str(path.relative_to(folder)): content(path) for path in paths}


def random_program(seed):
    """Each case works in a folder of its own, by relative and absolute paths in turn."""
    draw, lines = random.Random(seed), []
    for _ in range(40):
        names = (f"{seed}/{draw.choice(NAMES)}" for _ in range(2))
        paths = [
            draw.choice([repr(name), f"TOP + '/{name}'", f"os.path.abspath({name!r})"]) for name in names
        ]
        lines.append(f"try: print({seed}, {draw.choice(OPERATIONS).format(*paths)})")
        lines.append(f"except OSError as error: print({seed}, type(error).__name__, error.errno)")
    return "\n".join(lines)


def test_random_file_operations_work_as_they_do_unconfined(tmp_path):
    seeds, folder, plain = range(60), tmp_path / "confined", tmp_path / "plain"
    for seed in seeds:
        fill(folder / str(seed)), fill(plain / str(seed))
    untouched, program = fingerprint(folder), "\n".join(map(random_program, seeds))
    (tmp_path / "program.py").write_text(f"import os, shutil\n{program}")
    start = "TOP = {!r}; exec(open(%r).read())" % str(tmp_path / "program.py")  # noqa: UP031
    ran = confined(folder, start.format(str(folder)))
    expected = subprocess.check_output([sys.executable, "-c", start.format(str(plain))], cwd=plain, text=True)
    assert ran.effects.refusal is None
    assert ran.printed.splitlines() == expected.splitlines()
    assert fingerprint(folder) == untouched
    assert {
        name: text for name, text in (files_in(folder) | ran.files).items() if text is not None
    } == files_in(plain)


def test_c_code_and_child_processes_write_to_the_copy(folder):
    with closing(sqlite3.connect(folder / "shop.db")) as db:
        db.executescript("create table ledger(amount); insert into ledger values (1)")
    (folder / "tool.sh").write_text("#!/bin/sh\necho ran $1 >> a")
    (folder / "tool.sh").chmod(0o755)
    (folder.parent / "data").mkdir()
    (folder.parent / "data/beside").write_text("beside")
    untouched = fingerprint(folder)
    ran = confined(
        folder,
        f"""
        import sqlite3
        with sqlite3.connect({str(folder / "shop.db")!r}) as db:
            db.execute("insert into ledger values (2)")
        print(sqlite3.connect("shop.db").execute("select sum(amount) from ledger").fetchone(), flush=True)
        os.system("./tool.sh once; mkdir -p x/y && cd x/y && cp -p ../../b c && tar cf ../t.tar c")
        os.system("rm -r d")
        os.system("cat a; tar xOf x/t.tar; echo; cd ../data && cat beside")
        """,
    )
    assert ran.printed == "(3,)\nold aran once\nold b\nbeside"
    assert ran.files.keys() == {"shop.db", "a", "x/y/c", "x/t.tar", "d/a", "d/e/a"}
    assert fingerprint(folder) == untouched


def test_a_folder_of_100_gb_is_not_copied(folder):
    (folder / "huge").mkdir()
    for name in ("read", "appended"):
        with (folder / "huge" / name).open("wb") as file:
            file.seek(50 * 10**9)
            file.write(b"end")
    (folder / "dense").write_bytes(b"x" * 20_000_000)
    ran = confined(
        folder,
        """
        open("huge/appended", "a").write("!"); os.rename("dense", "moved")
        for name in ("huge/read", "huge/appended", "moved"):
            file = open(name, "rb"); file.seek(-4, 2); print(file.read())
        """,
    )
    assert ran.printed.split() == [r"b'\x00end'", "b'end!'", "b'xxxx'"]
    assert sum(path.lstat().st_blocks * 512 for path in ran.scratch.rglob("*")) < 10**6
    assert (folder / "huge/appended").stat().st_size == 50 * 10**9 + 3


@pytest.mark.parametrize(
    "attempt",
    [
        "open('../outside/kept', 'a')",
        "open('out/kept', 'w')",
        "os.remove('../outside/kept')",
        "os.rename('a', '../outside/kept')",
        "os.fchmod(os.open('../outside/kept', os.O_RDONLY), 0o777)",
        "open('../outside/kept', 'r+b', buffering=0).write(b'x')",
        "os.system('echo x > ../outside/kept')",
        "import ctypes; ctypes.CDLL(None).truncate(b'../outside/kept', 0)",
    ],
)
def test_a_write_elsewhere_is_refused_even_if_the_error_is_caught(folder, attempt):
    (outside := folder.parent / "outside").mkdir()
    (outside / "kept").write_text("kept")
    (folder / "out").symlink_to(outside)
    untouched = fingerprint(outside)
    ran = confined(folder, f"try: {attempt}\nexcept OSError: pass", temporary=(str(folder.parent.parent),))
    assert ran.effects.refusal.endswith(f" {outside / 'kept'}")
    assert fingerprint(outside) == untouched


def test_ordinary_code_is_not_refused(folder):
    for name in ("home", "temp", "data"):
        (folder.parent / name).mkdir()
    with closing(sqlite3.connect(folder.parent / "data/shop.db")) as db:
        db.executescript("create table ledger(amount); insert into ledger values (7)")
    home, temp, data = (folder.parent / name for name in ("home", "temp", "data"))
    untouched = [fingerprint(one) for one in (home, temp, data)]
    ran = confined(
        folder,
        f"""
        import multiprocessing, sqlite3
        from multiprocessing.shared_memory import SharedMemory
        os.makedirs("../data", exist_ok=True)
        print(sqlite3.connect("../data/shop.db").execute("select * from ledger").fetchall())
        for place in ({str(home / ".keras")!r}, {str(temp / "work")!r}):
            os.makedirs(place); Path(place, "f").write_text("cached"); print(os.listdir(place))
        open(os.devnull, "w").write("x"); multiprocessing.Lock()
        open("/dev/shm/{folder.parent.name}-left", "w")
        server = socket.create_server(("127.0.0.1", 0))
        socket.create_connection(server.getsockname()).send(b"own"); print(server.accept()[0].recv(9))
        os.kill(subprocess.Popen(["sleep", "9"]).pid, 9)
        """,
        home=str(home),
        temporary=(str(temp),),
    )
    assert (ran.effects.refusal, ran.printed) == (None, "[(7,)]\n['f']\n['f']\nb'own'\n")
    assert [fingerprint(one) for one in (home, temp, data)] == untouched
    assert not Path(f"/dev/shm/{folder.parent.name}-left").exists()


@pytest.mark.parametrize(
    ("kind", "attempt"),
    [
        (socket.SOCK_STREAM, "socket.create_connection(address)"),
        (socket.SOCK_DGRAM, "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', address)"),
        (socket.SOCK_DGRAM, "socket.socket(type=socket.SOCK_DGRAM).sendmsg([b'x'], [], 0, address)"),
        (
            socket.SOCK_DGRAM,
            "s = socket.socket(type=socket.SOCK_DGRAM); s.connect(address); os.write(s.fileno(), b'x')",
        ),
    ],
)
def test_another_programs_port_is_refused(folder, kind, attempt):
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        if kind == socket.SOCK_STREAM:
            server.listen()
        ran = confined(folder, f"address = {server.getsockname()}\ntry: {attempt}\nexcept OSError: pass")
        assert ran.effects.refusal.endswith(f" 127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(BlockingIOError):
            server.accept() if kind == socket.SOCK_STREAM else server.recv(1)


def test_a_lookup_is_refused_by_its_name():
    """The query goes to a socket of the test's own, as it does to the supervisor's."""
    from jupyter_memwatch.runner.confine.network import _spring
    from jupyter_memwatch.runner.confine.rules import Forbidden

    with socket.socket(type=socket.SOCK_DGRAM) as trap, socket.socket(type=socket.SOCK_DGRAM) as client:
        trap.bind(("127.0.0.1", 0))
        client.sendto(b"id" + bytes(10) + b"\x09localhost\0\0\1\0\1", trap.getsockname())
        _spring(trap, "", 53)
        assert client.recv(99)[:4] == b"id\x81\x83"
        client.sendto(b"id" + bytes(10) + b"\x04data\x07example\0\0\1\0\1", trap.getsockname())
        with pytest.raises(Forbidden, match=r"looks up data\.example"):
            _spring(trap, "", 53)


def test_another_programs_local_socket_and_process_are_refused(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    with socket.socket(socket.AF_UNIX) as server, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        server.bind("db.sock")
        server.listen()
        ran = confined(folder, "socket.socket(socket.AF_UNIX).connect('../db.sock')")
        assert ran.effects.refusal == f"connects to {folder.parent / 'db.sock'}"
        assert (
            f"signals process {other.pid} (cat)"
            in confined(folder, f"os.kill({other.pid}, 9)").effects.refusal
        )
        assert other.poll() is None


def test_unconfined_reaches_outside_and_still_spares_the_folder(folder):
    untouched = fingerprint(folder)
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = (
            f"socket.create_connection({server.getsockname()}); open('../o', 'w').write('o'); os.remove('a')"
        )
        ran = confined(folder, code, unconfined=True)
        assert list(ran.effects.contacts) == [f"127.0.0.1:{server.getsockname()[1]}"]
    assert ran.files == {"../o": "o", "a": None}
    assert (folder.parent / "o").read_text() == "o"
    assert fingerprint(folder) == untouched


def test_an_unconfined_move_loses_no_file(folder):
    outside = folder.parent / "moved"
    assert confined(folder, "shutil.move('a', '../moved')", unconfined=True).effects.refusal is None
    assert (outside.read_text(), (folder / "a").read_text()) == ("old a", "old a")
    assert str(outside) in confined(folder, "shutil.move('../moved', 'c')", unconfined=True).effects.refusal
    assert outside.read_text() == "old a"


def test_a_database_beside_the_folder_can_be_read_but_not_written(folder):
    with closing(sqlite3.connect(folder.parent / "w.db")) as db:
        db.executescript("pragma journal_mode=wal; create table t(v); insert into t values (7)")
    saved, code = (folder.parent / "w.db").read_bytes(), "import sqlite3; db = sqlite3.connect('../w.db')\n"
    ran = confined(folder, f"{code}print(*db.execute('select * from t'))")
    assert (ran.printed, ran.effects.refusal, ran.files) == ("(7,)\n", None, {})
    assert "w.db" in confined(folder, f"{code}db.execute('delete from t'); db.commit()").effects.refusal
    assert [path.read_bytes() for path in folder.parent.glob("w.db*")] == [saved]


def test_a_daemon_ends_with_the_trial(folder):
    ran = confined(
        folder,
        f"print(subprocess.Popen([{shutil.which('sleep')!r}, '99'], env={{}}, start_new_session=True).pid)",
    )
    assert not Path("/proc", ran.printed.strip()).exists()
