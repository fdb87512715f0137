"""Both ways of installing, each in a new environment outside the checkout."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.environments import ROOT, assert_jupyter_finds_us, make_venv, uv
from tests.support.main_job import run_main_job


def path_without_node(folder):
    folder.mkdir()
    for directory in map(Path, os.get_exec_path()):
        for program in directory.glob("*") if not directory.is_relative_to(ROOT) else ():
            link = folder / program.name
            if program.name not in ("node", "nodejs", "npm", "npx") and not link.is_symlink():
                link.symlink_to(program)
    return str(folder)


def test_the_wheel_runs_the_main_job(environment, start_kernel):
    programs = environment("ipykernel", "tensorflow")
    assert_jupyter_finds_us(programs)
    run_main_job(start_kernel(python=programs / "python"), keras=True)


@pytest.mark.timeout(900)
def test_a_git_url_needs_no_node_and_runs_the_main_job(tmp_path, start_kernel):
    """Installs the last commit, not the working tree."""
    programs = make_venv(tmp_path / "venv")
    path = path_without_node(tmp_path / "path")
    assert shutil.which("node", path=path) is None
    requirements = (f"jupyter-memwatch @ git+{ROOT.as_uri()}", "ipykernel", "keras", "jax")
    uv("pip", "install", "--python", programs / "python", *requirements, env=os.environ | {"PATH": path})
    assert_jupyter_finds_us(programs)
    run_main_job(start_kernel(python=programs / "python", env={"KERAS_BACKEND": "jax"}), keras=True)
