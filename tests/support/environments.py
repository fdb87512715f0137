"""Fresh virtual environments outside the checkout, holding a wheel built from it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

ROOT = Path(__file__).parents[2]


def uv(*arguments, env=None):
    done = subprocess.run([find_uv_bin(), *map(str, arguments)], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def micromamba(folder, *arguments):
    command = ["micromamba", "create", "--yes", "--prefix", folder, "--channel", "conda-forge", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def find_python(version):
    """An interpreter such as 3.10, from pyenv, PATH or .ci/pythons, or else one that uv can provide."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    candidates = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    candidates += ROOT.glob(f".pythons_cache/{version}/bin/python")
    for candidate in filter(None, candidates):
        if subprocess.run([candidate, "-V"], capture_output=True).returncode == 0:
            return candidate
    return version


def give_up(need, reason):
    """Skips the test, or fails it where MEMWATCH_REQUIRE_<need> is set, as in CI."""
    (pytest.fail if os.environ.get(f"MEMWATCH_REQUIRE_{need}") == "1" else pytest.skip)(reason)


def require_python(version):
    python = sys.executable if sys.version.startswith(version) else find_python(version)
    if python == version:
        give_up("PYTHONS", f"Python {version} is neither on PATH nor in pyenv. Run: .ci/pythons {version}")
    return python


def make_venv(folder, python=None):
    uv("venv", "--no-project", "--python", find_python(python) if python else sys.executable, folder)
    return folder / "bin"


def assert_jupyter_finds_us(programs):
    prefix = programs.parent
    extension = prefix / "share/jupyter/labextensions/jupyter-memwatch"
    entry = json.loads((extension / "package.json").read_text())["jupyterlab"]["_build"]["load"]
    assert (extension / entry).is_file()
    assert (prefix / "etc/jupyter/jupyter_server_config.d/jupyter_memwatch.json").is_file()


def pure_wheel(folder):
    """A wheel with no C library, as a system with no compiler at all would build."""
    requirements = ("hatchling", "hatch-jupyter-builder")
    python = make_venv(folder / "builder") / "python"
    uv("pip", "install", "--python", python, *requirements)
    command = [python, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"CC": "no-such-compiler"}, check=True)
    return next(folder.glob("*-any.whl"))


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def environment(tmp_path_factory, wheel):
    """Makes an environment with our wheel and these requirements, and returns its bin folder."""

    def make(*requirements, python=None):
        programs = make_venv(tmp_path_factory.mktemp("venv"), python)
        uv("pip", "install", "--python", programs / "python", wheel, *requirements)
        return programs

    return make
