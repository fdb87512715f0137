"""Other Pythons, and old versions of libraries."""

import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.peaks.test_pythons import check_looks
from tests.scripts.test_scripts import INTROSPECTIVE
from tests.support.command import isolated
from tests.support.environments import ROOT, require_python
from tests.support.main_job import look_inside_functions, run_main_job

COLAB = ("ipython==7.34.0", "ipykernel==6.17.1", "ipywidgets==7.7.1", "psutil==5.9.5", "anywidget==0.9.21")


@pytest.mark.parametrize(
    ("python", "requirements"),
    [("3.10", ("ipykernel",)), ("3.13", ("ipykernel",)), ("3.14", ("ipykernel",)), (None, COLAB)],
    ids=["python-3.10", "python-3.13", "python-3.14", "colab"],
)
def test_the_main_job(environment, start_kernel, python, requirements):
    if python == "3.14":
        require_python(python)
    kernel = start_kernel(python=environment("numpy", *requirements, python=python) / "python")
    assert kernel.eval("__import__('sys').version").startswith(python or sys.version[:4])
    run_main_job(kernel, keras=False)
    look_inside_functions(kernel)


def test_the_frame_fixes_on_pandas_2(environment, tmp_path):
    hypothesis = f"hypothesis=={version('hypothesis')}"
    programs = environment("pandas<3", "pyarrow", "ipykernel", hypothesis, "pytest", "pytest-timeout", "uv")
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'tests'}"]
    command = [programs / "pytest", *options, "tests/fixes/test_pandas.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_look_keeps_nothing_alive_and_changes_nothing_on_3_14(tmp_path):
    check_looks("3.14", tmp_path)


@pytest.mark.parametrize("python", ["3.10", "3.13", "3.14"])
def test_a_script_sees_what_it_would_under_python(environment, tmp_path, python):
    require_python(python)
    programs = environment("nbclient", "ipykernel", "numpy", python=python)
    (tmp_path / "secrets.py").write_text("MINE = 'my own'")
    (tmp_path / "job.py").write_text(f"{INTROSPECTIVE}big = b'x' * 200_000_000\n", encoding="latin-1")
    options = {
        "cwd": tmp_path,
        "env": isolated(tmp_path),
        "input": "typed\n",
        "capture_output": True,
        "text": True,
    }
    plain = subprocess.run([programs / "python", "job.py"], **options)
    watched = subprocess.run([programs / "jupyter-memwatch", "run", "job.py", "--budget", "200MB"], **options)
    assert (watched.returncode, watched.stdout) == (3, plain.stdout), watched.stderr
    assert f"It was in job.py, line {len(INTROSPECTIVE.splitlines()) + 1}: big = " in watched.stderr
