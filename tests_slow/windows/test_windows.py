"""The product on Python for Windows, under wine. Memory is read from outside, as Linux sees it."""

import json

import pytest

from tests.edits.outside import code_of, save
from tests.support.kernel import MB, wait_until
from tests.support.main_job import look_inside_functions, run_main_job
from tests.support.residency import check_zeros_and_maps_count_nothing
from tests_slow.windows import wine

RECORDER = "get_ipython()._memwatch_session.recorder"


def test_the_main_job(kernel):
    assert kernel.eval("__import__('sys').platform") == "win32"
    run_main_job(kernel, keras=False)
    look_inside_functions(kernel)
    for command in ("cells", "vars", "advice", "peak", "plan", "why X", "report r.html", "report r.json"):
        assert kernel.run(f"%memwatch {command}").text
    assert json.loads((kernel.folder / "r.json").read_text())["variables"][0]["name"] == "X"
    assert kernel.eval(f"len({RECORDER}.samples())") > 10
    [note] = kernel.snapshot()["_view"]["notes"]
    assert note.startswith("Peaks come from samples")


def test_zeros_and_maps_count_nothing(watched):
    check_zeros_and_maps_count_nothing(watched)


def test_a_frame_is_converted_and_its_slice_compacted(watched):
    watched.run("import pandas as pd\ndf = pd.DataFrame(np.random.default_rng(0).random((2_000_000, 10)))")
    for setup, kind in (("pass", "float64"), ("df = df.iloc[:1000]", "pinned")):
        watched.run(setup)
        [finding], before = watched.findings(kind), watched.rss()
        assert finding["fixes"][0]["bytes"] == pytest.approx(80 * MB, abs=4 * MB)
        assert watched.click(finding["fixes"][0])["ok"]
        assert before - watched.rss() == pytest.approx(80 * MB, abs=16 * MB)


def test_the_guard_refuses(watched):
    for command in ("guard", "guard 200MB", "guard --hard"):
        assert "no guard on Windows" in watched.run(f"%memwatch {command}", check=False).stderr
    outcome = watched.request("near_limit", "stop")
    assert (outcome["ok"], "no guard on Windows" in outcome["message"]) == (False, True)
    assert watched.eval(f"{RECORDER}.protection.size") is None
    assert "because it needs Linux" in watched.run("%memwatch overflow", check=False).stderr


def test_a_request_that_cannot_be_met_gets_a_card(watched):
    assert watched.run("np.ones(2**50)", check=False).error == "MemoryError"
    assert "9.01 PB" in watched.findings("oom")[0]["message"]


def test_the_commit_limit_is_read(watched):
    limits = watched.eval(f"{{limit.source: limit for limit in {RECORDER}._limits.read(0, None)}}")
    size, headroom = limits["commit"][1:3]
    assert 0 < headroom < size
    assert limits["host"][1] * 0.99 <= size < 2**44


@pytest.mark.parametrize(("code", "shown"), [(3, "code 3"), (-1073741819, "code 0xC0000005")])
def test_a_crash_is_recorded_with_its_exit_code(start_kernel, python, code, shown):
    dying = start_kernel(python=python)
    dying.run("%memwatch on")
    wait_until(lambda: dying.eval(f"len({RECORDER}.samples())"))
    dying.send(f"import os\nos._exit({code})")
    wait_until(lambda: list(dying.runtime_dir.glob("memwatch/*/ending.json")))
    card = start_kernel(python=python).run("%memwatch crash").text
    assert shown in card
    assert f"os._exit({code})" in card


def test_a_reader_of_the_journal_costs_no_write_and_makes_no_crash(start_kernel, python):
    kernel = start_kernel(python=python)
    kernel.run("%memwatch on")
    # Each reader lets go only once the writer has been refused, and waits.
    kernel.run(f"""
        from jupyter_memwatch import clock
        import threading
        writer, readers, sleep = {RECORDER}._writer, [], clock.sleep
        def let_go(seconds):
            if readers and threading.current_thread() is threading.main_thread():
                readers.pop().close()
            sleep(seconds)
        clock.sleep = let_go
        readers.append(open(writer.journal.state_path))
        writer.write_state(writer.state)
        assert not readers and not writer.problem
        readers.append(open(writer.journal.running_path))
        %memwatch off
        assert not readers
    """)
    kernel.kill()
    assert "No crash" in start_kernel(python=python).run("%memwatch crash").text


def test_in_a_venv_the_sampler_has_no_launcher(windows, start_kernel, tmp_path):
    wine.run("wine", windows, "-m", "venv", "--without-pip", "--system-site-packages", tmp_path / "venv")
    kernel = start_kernel(python=wine.launcher(tmp_path / "python", tmp_path / "venv/Scripts/python.exe"))
    kernel.run("import sys\n%load_ext jupyter_memwatch\n%memwatch on")
    assert kernel.eval("sys.prefix != sys.base_prefix")
    wait_until(lambda: kernel.eval(f"len({RECORDER}.samples())"))
    wait_until(lambda: kernel.eval(f"{RECORDER}.samples()[-1].children") is not None)
    assert kernel.eval(f"{RECORDER}.samples()[-1].children") == 0
    kernel.close(gracefully=True)


def test_a_child_process_is_counted(watched):
    watched.run("""
        import subprocess, sys
        program = "data = b'x' * 200_000_000; print(flush=True); input()"
        child = subprocess.Popen([sys.executable, "-c", program], stdin=-1, stdout=-1, stderr=-1)
        child.stdout.readline();
    """)
    wait_until(lambda: (watched.snapshot()["ram"]["children"] or 0) > 200 * MB)


@pytest.fixture
def memwatch(windows, tmp_path):
    def run(*arguments):
        # Wine 8 aborts in CopyFile2. Without it, shutil copies by reading and writing.
        program = "import _winapi; del _winapi.CopyFile2\n"
        program += "from jupyter_memwatch.cli import main; raise SystemExit(main())"
        folders = {"JUPYTER_RUNTIME_DIR": str(tmp_path / "runtime"), "IPYTHONDIR": str(tmp_path / "ipython")}
        return wine.run("wine", windows, "-c", program, *arguments, cwd=tmp_path, env=folders, check=False)

    return run


def test_a_script_gets_its_arguments_and_its_budget(memwatch, tmp_path):
    (tmp_path / "job.py").write_text("import sys\nprint(sys.argv)\ndata = b'x' * 300_000_000")
    done = memwatch("run", "job.py", "--budget", "200MB", "--", "a b")
    assert done.returncode == 3, done.stdout
    assert "['job.py', 'a b']" in done.stdout
    assert "in job.py, line 3: over the budget" in done.stdout


def test_run_and_slim(memwatch, tmp_path):
    cells = ["import numpy as np", "X = np.ones(30_000_000)", "X = X + 1  # é█", "print(X[0])"]
    save(tmp_path / "a.ipynb", cells)
    done = memwatch("run", "a.ipynb", "--budget", "400MB", "--report", "r.html")
    assert done.returncode == 3, done.stdout
    assert "in cell [3]: over the budget" in done.stdout
    assert "X = X + 1" in (tmp_path / "r.html").read_text()
    done = memwatch("slim", "a.ipynb", "--output", "b.ipynb", "--exact", "--unconfined")
    assert done.returncode == 0, done.stdout
    assert "X += 1  # é█" in code_of(tmp_path / "b.ipynb")
