"""`run job.py`, beside `python job.py`."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.command import COMMAND, isolated
from tests.support.kernel import MB

TRAINING = '''"""Trains."""
import argparse
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset


class Squares(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index**2


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", type=int)
    rows = parser.parse_args().rows
    loader = DataLoader(Squares(), batch_size=4, num_workers=1, multiprocessing_context="spawn")
    print([batch.tolist() for batch in loader])
    total = np.ones(rows).sum()
    print(total)


if __name__ == "__main__":
    main()
'''
INTROSPECTIVE = '''# coding: latin-1
"""The docstring, é."""
from __future__ import annotations
import atexit, builtins, os, pickle, secrets, sys, threading, time
"not the docstring"
x: Undefined = 1; y = 2
class Point:
    pass
@atexit.register
def last():
    print("at exit", x)
if __name__ == "__main__":
    text = """one
  two"""
    print(text, __doc__, __file__, __spec__, __package__, type(__loader__), sys.argv, sys.path, os.getcwd())
    print(sorted(globals()), sorted(vars(builtins)), hasattr(sys, "ps1"), sorted(os.environ))
else:
    print("imported")
for thread in threading.enumerate()[1:]:
    thread.join()
print(threading.active_count(), open(__file__).fileno() < 10)
print(secrets.MINE, type(pickle.loads(pickle.dumps(Point()))), input(), flush=True)
os.write(1, b"raw\\n")
threading.Timer(0.2, print, ["from a thread"]).start()
'''


@pytest.fixture
def both(memwatch, tmp_path):
    def run(source, *arguments, options=(), path="job.py", **more):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(source if isinstance(source, bytes) else source.encode())
        settings = {"cwd": tmp_path, "env": isolated(tmp_path), "capture_output": True, "text": True}
        plain = subprocess.run([sys.executable, path, *arguments], **settings, **more)
        return plain, memwatch("run", path, *options, "--", *arguments, **more)

    return run


def test_a_training_script_prints_the_same_and_its_line_is_named_over_the_budget(both, tmp_path):
    options = "--budget", "600MB", "--report", "r.json"
    plain, watched = both(TRAINING, "--rows", "60000000", options=options)
    assert watched.stdout == plain.stdout == "[[0, 1, 4, 9], [16, 25, 36, 49]]\n60000000.0\n"
    assert watched.returncode == 3, watched.stderr
    assert "in job.py, line 27: over the budget of 600 MB" in watched.stderr
    assert "It was in job.py, line 22: total = np.ones(rows).sum()" in watched.stderr
    last = json.loads((tmp_path / "r.json").read_text())["cells"][-1]
    assert last["ram"]["peak"] - last["ram"]["start"] == pytest.approx(480 * MB, rel=0.1)
    at = last["peak_at"]
    assert (at["file"], at["function"], at["line"]) == (str(tmp_path / "job.py"), "main", 22)


def test_it_sees_what_it_would_under_python(both, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/secrets.py").write_text("MINE = 'my own'")
    source = INTROSPECTIVE.replace("\n", "\r\n").encode("latin-1")
    plain, watched = both(source, "a b", "--budget", "--", path="./sub/job.py", input="typed\n")
    assert (watched.returncode, plain.returncode) == (0, 0), watched.stderr
    assert watched.stdout == plain.stdout
    assert plain.stdout.endswith("from a thread\nat exit 1\n")
    assert "Internal error" not in watched.stderr


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("def f():\n    1 / 0\nprint(1)\nf()\nprint(2)", 1),
        ("print(1)\nx = (", 1),
        ("import sys\nsys.exit(5)", 5),
        pytest.param("import sys\nsys.exit('Why')", 1, marks=pytest.mark.thorough),
        pytest.param("import os\nprint(1, flush=True)\nos._exit(0)", 0, marks=pytest.mark.thorough),
        pytest.param("import os\nos._exit(4)", 4, marks=pytest.mark.thorough),
        pytest.param("", 0, marks=pytest.mark.thorough),
    ],
)
def test_it_ends_as_it_would(both, memwatch, source, code):
    plain, watched = both(source)
    assert (watched.returncode, plain.returncode, watched.stdout) == (code, code, plain.stdout)
    assert watched.stderr.startswith(plain.stderr)
    assert "Traceback" not in watched.stderr.removeprefix(plain.stderr)
    assert "No crash" in memwatch("crash").stdout


@contextmanager
def started(folder, source):
    """Yield the command once its script has printed a line."""
    (folder / "job.py").write_text(source)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "env": isolated(folder), "text": True}
    with subprocess.Popen(
        [*COMMAND, "run", "job.py"], cwd=folder, start_new_session=True, **pipes
    ) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


def test_output_comes_as_it_is_written_and_each_signal_reaches_the_script_once(tmp_path):
    source = """import signal, sys, time
for number in (2, 3, 15):
    signal.signal(number, lambda number, _: print(number, flush=True))
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7))
print("ready", flush=True)
time.sleep(100)"""
    with started(tmp_path, source) as process:
        for send, number in ((os.killpg, 2), (os.kill, 3), (os.killpg, 15), (os.kill, 2)):
            send(process.pid, number)
            assert process.stdout.readline() == f"{number}\n"
        process.send_signal(signal.SIGUSR1)
        assert (process.stdout.read(), process.wait(60)) == ("", 7)


@pytest.mark.thorough
@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_killing_the_command_ends_the_script(memwatch, tmp_path, number, code):
    with started(tmp_path, "import time\nprint('ready', flush=True)\ntime.sleep(1000)") as process:
        process.send_signal(number)
        assert (process.stdout.read(), process.wait(60)) == ("", code)
    assert number == signal.SIGKILL or "No crash" in memwatch("crash").stdout


@pytest.mark.thorough
def test_an_early_fault_is_named(both):
    plain, watched = both("import os, resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\nos.abort()")
    assert watched.returncode == 128 - plain.returncode
    assert "The script was ended by SIGABRT" in watched.stderr


def test_no_file_beside_it_runs_unless_it_imports_that(both, tmp_path):
    (tmp_path / "sub").mkdir()
    for name in sys.stdlib_module_names:
        (tmp_path / f"sub/{name}.py").write_text(f"print('{name} ran')")
    source = "def make():\n    return [b'x' * 10**6 + bytes(n) for n in range(200)]\n"
    source += "print(len(make()))\nx = make()"
    plain, watched = both(source, path="sub/resource.py")
    assert (watched.stdout, plain.stdout) == ("200\n", "200\n")
    assert (watched.returncode, "Internal error" in watched.stderr) == (0, False), watched.stderr


@pytest.mark.thorough
@pytest.mark.parametrize("last", [256, 4096])
def test_closing_our_files_harms_none_of_its_own_and_passes_no_budget(both, tmp_path, last):
    source = f"import os\nos.closerange(3, {last})\nfiles = [open(f'{{n}}.out', 'w') for n in range(30)]\n"
    _, watched = both(f"{source}x = b'x' * 200_000_000\ndel x", options=["--budget", "150MB"])
    assert [one.read_text() for one in tmp_path.glob("*.out")] == [""] * 30
    assert watched.returncode == (3 if last == 256 else 2), watched.stderr


@pytest.mark.thorough
def test_the_report_is_written_though_the_pipe_has_closed(tmp_path):
    (tmp_path / "job.py").write_text("x = 1")
    reading, writing = os.pipe()
    os.close(reading)
    command, streams = (
        [*COMMAND, "run", "job.py", "--report", "r.html"],
        {"stdout": writing, "stderr": writing},
    )
    done = subprocess.run(command, cwd=tmp_path, env=isolated(tmp_path), **streams)
    os.close(writing)
    assert (done.returncode, (tmp_path / "r.html").exists()) == (141, True)


@pytest.mark.thorough
def test_two_dashes_make_a_script_of_a_file_with_cells(both):
    plain, watched = both("# %%\nprint(__file__)")
    assert (watched.returncode, watched.stdout) == (0, plain.stdout)


@pytest.mark.thorough
def test_an_edit_in_a_function_names_the_array_that_it_changes(both):
    lines = ["import numpy as np", "def main():", "    raw = np.random.rand(20_000_000)"]
    lines += ["    more = np.ones(20_000_000)", "    print(raw.size + more.size)", "main()"]
    edits = re.split(r"\n\d\. ", both("\n".join(lines))[1].stderr)[1:]
    changed = {re.search(r"\n\s*\+\s*(\w+)", edit)[1]: edit for edit in edits}
    assert "more" in changed
    assert not [name for name, edit in changed.items() if name != "raw" and edit.startswith("Make raw")]


def test_the_edits_do_not_depend_on_how_quick_a_statement_was(memwatch, tmp_path):
    """Each column is a block, and reading them all takes longer than making them did."""
    (tmp_path / "job.py").write_text(
        "import numpy as np, pandas as pd\nrng = np.random.default_rng(0)\n"
        "df = pd.DataFrame({f'x{at}': rng.random(100_000) for at in range(100)}, copy=False)\n"
        "Y = np.ones(200_000_000, 'uint8')\nprint(len(df))"
    )
    assert "Keep 100 of the columns of df as float32" in memwatch("run", "job.py").stderr


def test_advice_and_a_crash_speak_of_lines_and_the_edits_lower_the_peak(memwatch, tmp_path):
    lines = ["import os, numpy as np", "if __name__ == '__main__':", "    raw = np.random.rand(20_000_000)"]
    lines += ["    scaled = raw * 2", "    more = np.ones(20_000_000)", "    print(scaled.size + more.size)"]
    (tmp_path / "job.py").write_text("\n".join([*lines, "    os.kill(os.getpid(), 9)"]))
    died = memwatch("run", "./job.py", "--report", "r.html", "--", "--key", "hunter2")
    assert died.returncode == 128 + signal.SIGKILL
    for part in ("It was running job.py, line 7", "line 5: more = np.ones", "+del raw"):
        assert part in died.stderr
    assert not [
        word
        for word in ("cell", "%memwatch", "kernel", "notebook")
        if word in died.stderr.replace(str(tmp_path), "")
    ]
    report = (tmp_path / "r.html").read_text()
    assert "The run failed: its process died in job.py, line 7." in report
    assert "hunter2" not in report
    for text in (report, died.stderr):
        assert set(re.findall(r"memwatch run ([\w./ -]+)", text)) == {"./job.py --overflow -- ARGS"}


@pytest.mark.thorough
def test_overflow_finishes_it_under_a_limit(both):
    source = "import numpy as np\nparts = [np.full(10_000_000, n) for n in range(8)]\n"
    source += "print(sum(map(np.sum, parts)))"
    plain, watched = both(source, options=["--overflow", "--budget", "500MB"])
    assert (watched.returncode, watched.stdout) == (0, plain.stdout), watched.stderr
    assert "was in overflow, on disk" in watched.stderr
