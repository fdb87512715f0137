import html
import json
import re
import subprocess
import sys

import nbformat
import pytest

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.runner.execution import Launch, execute

SPIKE = "import numpy as np\nnp.ones(40_000_000).sum()"


def test_run_within_budget(memwatch, tmp_path):
    cells = ["%memwatch", SPIKE, "X = np.ones(10_000_000)"]
    done = memwatch("run", "é.ipynb", "--budget", "1GB", "--report", "r.json", cells=cells)
    assert done.returncode == 0, done.stderr
    assert "3/3 cells" in done.stderr
    assert "without encryption" not in done.stderr
    for expected in ("2: np.ones(40_000_000).sum()", "%memwatch float32 X", "in cell [2]: within the budget"):
        assert expected in done.stdout
    report = json.loads((tmp_path / "r.json").read_text())
    assert [cell["execution_count"] for cell in report["cells"]] == [2, 3]
    untouched = nbformat.read(tmp_path / "é.ipynb", as_version=4).cells
    assert [(cell.outputs, cell.execution_count) for cell in untouched] == [([], None)] * 3


def test_a_brief_spike_breaks_the_budget(memwatch):
    done = memwatch("run", "é.ipynb", "--budget", "300MB", cells=[SPIKE, "x = 1"])
    assert done.returncode == 3
    assert "in cell [1]: over the budget of 300 MB" in done.stdout


def test_a_failed_cell_stops_the_run(memwatch, tmp_path):
    done = memwatch("run", "é.ipynb", "--budget", "1MB", cells=["1 / 0", "open('ran', 'w')"])
    assert done.returncode == 1
    assert "cell 1 failed with ZeroDivisionError" in done.stderr
    assert not (tmp_path / "ran").exists()


LEFTOVER = "import numpy as np\nraw = np.ones(20_000_000)\nscaled = raw * 2"


def plain_text(page):
    """What a reader sees with no script running."""
    return html.unescape(re.sub(r"(?s)<(script|style).*?</\1>|<[^>]+>", "", page.read_text()))


def test_a_dead_kernel_still_gets_a_report_and_a_crash_record(memwatch, tmp_path):
    assert "No crash" in memwatch("crash").stdout
    cells = [LEFTOVER, "import os\nmore = np.ones(20_000_000)\nos.kill(os.getpid(), 9)"]
    done = memwatch("run", "é.ipynb", "--report", "r.html", cells=cells)
    assert done.returncode == 1
    assert "cell [2], line 3" in done.stdout
    assert '"status":"killed"' in (tmp_path / "r.html").read_text()
    lead, _, rest = plain_text(tmp_path / "r.html").partition("Crash")
    assert "The run failed: its kernel died in cell [2], line 3." in lead
    assert "jupyter memwatch run 'é.ipynb' --overflow" in lead
    assert all(part in rest for part in ("line 2: more = np.ones", "+del raw", "jupyter memwatch slim"))
    crash = memwatch("crash")
    assert crash.returncode == 0
    assert all(part in crash.stdout for part in ("é.ipynb", "os.kill(os.getpid(), 9)"))


def test_the_report_of_a_failed_cell_leads_with_it_and_holds_the_edits(memwatch, tmp_path):
    failing = "more = np.ones(20_000_000)\nraise MemoryError('none left')"
    done = memwatch("run", "é.ipynb", "--report", "r.html", cells=[LEFTOVER, failing])
    assert done.returncode == 1
    text = plain_text(tmp_path / "r.html")
    lead = text.partition("RAM by cell")[0]
    assert all(part in lead for part in ("The run failed in cell [2], line 2.", "MemoryError", "--overflow"))
    assert "+del raw" in text
    assert "+del raw" in done.stdout
    assert "%memwatch plan" not in text + done.stdout


@pytest.mark.thorough
def test_a_report_has_no_value_that_an_error_quotes(memwatch, tmp_path):
    (tmp_path / "people.csv").write_text("Wonderland 4711")
    done = memwatch("run", "é.ipynb", "--report", "r.html", cells=["int(open('people.csv').read())"])
    report = (tmp_path / "r.html").read_text()
    assert (done.returncode, "ValueError" in report, "Wonderland" in report) == (1, True, False)


def test_a_colleagues_notebook_runs_on_this_python_or_on_the_kernel_that_is_named(memwatch, tmp_path):
    cells = [{"cell_type": "code", "source": "import os; open(os.environ.get('WHOSE', 'ours'), 'w')"}]
    metadata = {"kernelspec": {"name": "conda-env-ml-py"}}
    notebook = {
        "nbformat": 4,
        "metadata": metadata,
        "cells": [*cells, {"cell_type": "markdown", "source": ""}],
    }
    (tmp_path / "theirs.ipynb").write_text(json.dumps(notebook))
    done = memwatch("run", "theirs.ipynb")
    assert done.returncode == 0, done.stderr
    assert "'conda-env-ml-py' isn't installed here, so theirs.ipynb runs on this Python" in done.stderr
    assert (tmp_path / "ours").exists()

    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = tmp_path / "kernels/other/kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text(
        json.dumps({"argv": argv, "display_name": "", "language": "python", "env": {"WHOSE": "other"}})
    )
    done = memwatch("run", "theirs.ipynb", "--kernel", "other")
    assert (done.returncode, "isn't installed" in done.stderr) == (0, False)
    assert (tmp_path / "other").exists()
    (tmp_path / "job.py").write_text("import os; print(os.environ['WHOSE'])")
    assert memwatch("run", "job.py", "--kernel", "other").stdout == "other\n"


@pytest.mark.parametrize("cells", [["%memwatch off", SPIKE], [f"%memwatch off\n{SPIKE}\n%memwatch on", "1"]])
def test_a_budget_is_not_passed_unwatched(memwatch, cells):
    done = memwatch("run", "é.ipynb", "--budget", "300MB", cells=cells)
    assert done.returncode == 2
    assert "turns watching off" in done.stderr


@pytest.mark.thorough
def test_reloading_the_extension_keeps_the_budget(memwatch):
    done = memwatch("run", "é.ipynb", "--budget", "300MB", cells=[f"%reload_ext jupyter_memwatch\n{SPIKE}"])
    assert done.returncode == 3, done.stderr


def test_a_notebook_off_the_schema_runs_with_its_path_and_cell_ids(memwatch, tmp_path):
    source = ["import os\n", f"assert os.environ['JPY_SESSION_NAME'] == {str(tmp_path / 'old.ipynb')!r}"]
    cell = {"cell_type": "code", "id": "first", "source": source, "metadata": {}, "outputs": []}
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [cell]}
    (tmp_path / "old.ipynb").write_text(json.dumps(notebook))
    done = memwatch("run", "old", "--report", "r.json")
    assert done.returncode == 0, done.stderr
    assert [cell["cell_id"] for cell in json.loads((tmp_path / "r.json").read_text())["cells"]] == ["first"]


def test_setup_code_runs_first_and_is_no_cell(tmp_path, monkeypatch):
    for name in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("print(ready)")])
    execution = execute(notebook, tmp_path / "a.ipynb", Launch(first="ready = 7"))
    assert notebook.cells[0].outputs[0].text == "7\n"
    assert [cell.execution_count for cell in execution.history.cells] == [1]
    with pytest.raises(Refusal, match="division by zero"):
        execute(notebook, tmp_path / "a.ipynb", Launch(first="1 / 0"))


@pytest.mark.thorough
def test_a_kernel_that_loses_a_port_is_started_again(memwatch, tmp_path):
    program = """
import json, os, runpy, socket, sys
if not os.path.exists("lost"):
    open("lost", "w").close()
    thief = socket.create_server(("127.0.0.1", json.load(open(sys.argv[2]))["shell_port"]))
runpy.run_module("ipykernel_launcher", run_name="__main__")
"""
    argv = [sys.executable, "-c", program, "-f", "{connection_file}"]
    spec = tmp_path / "kernels/unlucky/kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text(json.dumps({"argv": argv, "display_name": "unlucky", "language": "python"}))
    done = memwatch("run", "é.ipynb", cells=["1"], kernel="unlucky")
    assert "Address already in use" in done.stderr
    assert done.returncode == 0, done.stderr


@pytest.mark.thorough
@pytest.mark.parametrize("program", ["false", "no-such-python"])
def test_a_kernel_that_cant_start(memwatch, tmp_path, program):
    spec = tmp_path / "kernels/broken/kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text(json.dumps({"argv": [program], "display_name": "broken", "language": "python"}))
    done = memwatch("run", "é.ipynb", cells=["1"], kernel="broken")
    assert done.returncode == 2
    assert "The kernel didn't start" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "missing.ipynb"], "No such file"),
        (["run", "text.ipynb"], "not a valid notebook"),
        (["run", "job.txt"], "has to end in .py"),
        (["run", "list.ipynb"], "not a valid notebook"),
        (["run", "hollow.ipynb"], "not a valid notebook"),
        (["run", "é.ipynb", "--budget", "lots"], "like 4GB"),
        (["run", "é.ipynb", "--report", "é.ipynb"], ".html or .json"),
        (["run", "é.ipynb", "--kernel", "absent"], "jupyter kernelspec list"),
        (["run", "é.ipynb", "--", "--fast"], "is for a script"),
        (["run", "job.py", "--fast"], "go after --"),
        (["run", "job.py", "--output", "out.ipynb"], "this is a script"),
        (["slim", "job.py", "--output", "out.ipynb"], "only `run` takes"),
        (["run", "r.ipynb"], "only Python kernels"),
        (["walk"], "invalid choice"),
    ],
)
def test_bad_use(memwatch, tmp_path, arguments, cause):
    (tmp_path / "text.ipynb").write_text("hello")
    hollow = {"nbformat": 4, "metadata": {}, "cells": [{"cell_type": "code", "metadata": {}}]}
    (tmp_path / "hollow.ipynb").write_text(json.dumps(hollow))
    for name in ("job.py", "job.txt"):
        (tmp_path / name).write_text("print(1)")
    in_r = {"nbformat": 4, "metadata": {"kernelspec": {"name": "ir", "language": "R"}}, "cells": []}
    (tmp_path / "r.ipynb").write_text(json.dumps(in_r))
    (tmp_path / "list.ipynb").write_text("[]")
    done = memwatch(*arguments, cells=["1"], kernel="absent")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_an_interrupt_that_lands_in_a_finalizer_still_ends_the_run():
    program = """if True:
        import signal, sys, time
        import jupyter_memwatch.cli.run
        from jupyter_memwatch import cli
        class Socket:
            def __del__(self):
                signal.raise_signal(signal.SIGINT)
        def run(**_options):
            Socket()
            for _ in range(3000):
                time.sleep(0.01)
        cli.run.run = run
        sys.exit(cli.main(["run", "a.ipynb"]))
    """
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 130


@pytest.mark.thorough
def test_a_budget_for_vram_is_not_passed_without_a_gpu(memwatch):
    slip = memwatch("run", "é.ipynb", "--budget-vram", "lots", cells=["1"])
    assert (slip.returncode, slip.stdout) == (2, "")
    done = memwatch("run", "é.ipynb", "--budget-vram", "90%")
    assert done.returncode == 2
    assert "No GPU was read" in done.stderr
