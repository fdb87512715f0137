"""`run job.py`, beside `python job.py`."""

import json
import signal
import subprocess
import sys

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
threading.Timer(0.2, print, ["from a thread"]).start()
if __name__ == "__main__":
    text = """one
  two"""
    print(text, __doc__, __file__, __spec__, __package__, type(__loader__), sys.argv, sys.path, os.getcwd())
    print(sorted(globals()), sorted(vars(builtins)), hasattr(sys, "ps1"), sorted(os.environ))
else:
    print("imported")
print(secrets.MINE, type(pickle.loads(pickle.dumps(Point()))), input(), flush=True)
os.write(1, b"raw\\n")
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
        pytest.param("", 0, marks=pytest.mark.thorough),
    ],
)
def test_it_ends_as_it_would(both, memwatch, source, code):
    plain, watched = both(source)
    assert (watched.returncode, plain.returncode, watched.stdout) == (code, code, plain.stdout)
    assert watched.stderr.startswith(plain.stderr)
    assert "Traceback" not in watched.stderr.removeprefix(plain.stderr)
    assert "No crash" in memwatch("crash").stdout


def test_output_comes_as_it_is_written_and_a_signal_reaches_the_script(tmp_path):
    waiting = (
        "import signal, sys, time\nsignal.signal(15, lambda *_: sys.exit(7))\nprint('ready', flush=True)"
    )
    (tmp_path / "job.py").write_text(f"{waiting}\ntime.sleep(100)")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "env": isolated(tmp_path)}
    with subprocess.Popen([*COMMAND, "run", "job.py"], cwd=tmp_path, **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 7


def test_advice_and_a_crash_speak_of_lines_and_the_edits_lower_the_peak(memwatch, tmp_path):
    lines = ["import os, numpy as np", "if __name__ == '__main__':", "    raw = np.random.rand(20_000_000)"]
    lines += ["    scaled = raw * 2", "    more = np.ones(20_000_000)", "    print(scaled.size + more.size)"]
    (tmp_path / "job.py").write_text("\n".join([*lines, "    os.kill(os.getpid(), 9)"]))
    died = memwatch("run", "job.py", "--report", "r.html")
    assert died.returncode == 1
    for part in ("It was running job.py, line 7", "line 5: more = np.ones", "+del raw", "job.py --overflow"):
        assert part in died.stderr
    assert not [
        word
        for word in ("cell", "%memwatch", "kernel", "notebook")
        if word in died.stderr.replace(str(tmp_path), "")
    ]
    assert "The run failed: its process died in job.py, line 7." in (tmp_path / "r.html").read_text()


@pytest.mark.thorough
def test_overflow_finishes_it_under_a_limit(both):
    source = "import numpy as np\nparts = [np.full(10_000_000, n) for n in range(8)]\n"
    source += "print(sum(map(np.sum, parts)))"
    plain, watched = both(source, options=["--overflow", "--budget", "500MB"])
    assert (watched.returncode, watched.stdout) == (0, plain.stdout), watched.stderr
    assert "was in overflow, on disk" in watched.stderr
