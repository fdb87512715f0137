"""`jupyter memwatch slim`, as a user runs it."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from jupyter_memwatch.cli import main
from tests.edits.outside import code_of, measure, save
from tests.runner.commands import WASTEFUL, slim, slim_command
from tests.support.kernel import MB, wait_until

pytestmark = pytest.mark.usefixtures("isolated")


def test_it_lowers_the_peak_and_changes_only_the_copys_sources(tmp_path):
    cells = ["", *WASTEFUL, "with open('log.txt', 'a') as log:\n    print(X.shape, file=log)"]
    notebook = json.loads(save(Path("my é.ipynb"), cells).read_text())
    notebook["cells"].insert(2, {"cell_type": "markdown", "id": "m", "metadata": {}, "source": "# é"})
    Path("my é.ipynb").write_text(json.dumps(notebook), encoding="utf-8-sig")
    Path("log.txt").write_text("earlier\n")
    saved = Path("my é.ipynb").read_bytes()
    Path("my é.ipynb").chmod(0o600)
    done = slim(None, "--tolerance", "5%", "--runs", "4")
    assert done.returncode == 0, done.stderr
    assert done.stderr.startswith("This runs my é.ipynb up to 4 times. Every run is confined")
    for text in (
        "+X -= X.mean(0)  # centre it",
        "Make X float32",
        "within 0.05): 1 output, 1 file",
        "As written",
    ):
        assert text in done.stdout
    assert (Path("my é.ipynb").read_bytes(), Path("log.txt").read_text()) == (saved, "earlier\n")
    assert Path("out.ipynb").stat().st_mode & 0o777 == 0o600

    before, after = measure(cells, tmp_path), measure(code_of("out.ipynb"), tmp_path)
    assert after.printed == before.printed
    assert after.peak < before.peak - 120 * MB
    written = json.loads(Path("out.ipynb").read_text())
    for cell in (*written["cells"], *notebook["cells"]):
        if cell["cell_type"] == "code":
            del cell["source"]
    assert written == notebook


@pytest.mark.thorough
def test_a_kernel_that_is_killed():
    """As the system would, a thread kills the kernel when it holds too much."""
    killer = """import os, threading, time, psutil, numpy as np
def kill_above(size):
    while psutil.Process().memory_info().rss < size:
        time.sleep(0.001)
    os.kill(os.getpid(), 9)
threading.Thread(target=kill_above, args=[psutil.Process().memory_info().rss + 260e6], daemon=True).start()"""
    cells = [
        killer,
        "a = np.arange(25_000_000)",
        "n = int(a.sum())\nprint(n)",
        "print(np.sort(-np.ones(12_000_000))[0])",
    ]
    done = slim([*cells, "m = n"], "--runs", "2")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "The kernel died." in done.stderr
    assert "The original stopped in cell 4" in done.stdout
    assert "del a" in code_of("out.ipynb")[2]
    assert not list(Path().glob("runtime/memwatch/*")), "a trial is on record as a crash"


@pytest.mark.parametrize(
    ("options", "output", "message"),
    [
        ((), "my é.ipynb", "would replace the notebook"),
        ((), "link.ipynb", "would replace the notebook"),
        ((), "missing/out.ipynb", "no folder"),
        ((), ".", "must end in .ipynb"),
        ((), "folder.ipynb", "is a folder"),
        ((), "out.py", "must end in .ipynb"),
        (("--runs", "1"), "out.ipynb", "2 or more"),
        (("--budget", "lots"), "out.ipynb", "not a size"),
        (("--tolerance", "nan"), "out.ipynb", "such as 0.001"),
        (("--tolerance", "-0.1"), "out.ipynb", "such as 0.001"),
        (("--tolerance", "0.1", "--exact"), "out.ipynb", "can't go with"),
    ],
)
def test_bad_use_is_refused_before_anything_runs(options, output, message, capsys):
    Path("folder.ipynb").mkdir()
    Path("link.ipynb").symlink_to(save("my é.ipynb", ["1"]))
    assert main(slim_command(*options, output=output)[1:]) == 2
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said


@pytest.mark.parametrize(
    "ending",
    [
        signal.SIGTERM,
        *(pytest.param(one, marks=pytest.mark.thorough) for one in (signal.SIGINT, signal.SIGKILL)),
    ],
)
def test_an_ended_slim_leaves_no_process_and_no_scratch_folder(tmp_path, ending):
    daemon = "import subprocess\nsubprocess.Popen(['/bin/sleep', '987'], env={}, start_new_session=True)"
    save("my é.ipynb", [daemon, "import time\nopen('begun', 'w')\ntime.sleep(100)"])
    Path("out.ipynb").write_text("old")
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(slim_command(), stderr=subprocess.PIPE, env=environment) as process:
        wait_until(lambda: list(scratch.glob("*/shadows/**/begun")), timeout=100)
        started = psutil.Process(process.pid).children(recursive=True)
        assert "sleep" in [one.name() for one in started]
        process.send_signal(ending)
        assert process.wait(60) == (-ending if ending == signal.SIGKILL else 128 + ending)
        assert b"Traceback" not in process.stderr.read()
    if ending == signal.SIGKILL:
        wait_until(lambda: not any(scratch.iterdir()) and not any(map(is_running, started)))
    assert not any(scratch.iterdir())
    assert not any(map(is_running, started))
    assert Path("out.ipynb").read_text() == "old"
    assert {path.name for path in Path().rglob("*") if path.is_file()} == {"my é.ipynb", "out.ipynb"}


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
