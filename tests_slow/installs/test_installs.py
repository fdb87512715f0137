"""Both ways of installing, each in a new environment outside the checkout."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.environments import ROOT, assert_jupyter_finds_us, make_venv, pure_wheel, uv
from tests.support.kernel import MB, anonymous
from tests.support.main_job import run_main_job

MISSING = ("node", "nodejs", "npm", "npx", "cc", "gcc", "clang")


def path_without_node_or_compiler(folder):
    folder.mkdir()
    for directory in map(Path, os.get_exec_path()):
        for program in directory.glob("*") if not directory.is_relative_to(ROOT) else ():
            link = folder / program.name
            if program.name not in MISSING and not link.is_symlink():
                link.symlink_to(program)
    return str(folder)


def assert_overflows(kernel):
    kernel.run("%memwatch overflow 100MB\nlarge = b'x' * 300_000_000\n!true")
    kernel.run("rows = [str(i).ljust(400) for i in range(500_000)]")
    assert kernel.eval("[large.count(b'x'), sum(map(int, rows))]") == [300_000_000, 124999750000]
    assert anonymous(kernel.pid) < 150 * MB


def test_the_wheel_runs_the_main_job(environment, start_kernel):
    programs = environment("ipykernel", "tensorflow")
    assert_jupyter_finds_us(programs)
    run_main_job(start_kernel(python=programs / "python"), keras=True)
    assert_overflows(start_kernel(python=programs / "python"))


@pytest.mark.timeout(900)
def test_a_git_url_needs_no_node_or_compiler_and_runs_the_main_job(tmp_path, start_kernel):
    """Installs the last commit, not the working tree."""
    programs = make_venv(tmp_path / "venv")
    path = path_without_node_or_compiler(tmp_path / "path")
    assert not any(shutil.which(name, path=path) for name in MISSING)
    requirements = (f"jupyter-memwatch @ git+{ROOT.as_uri()}", "ipykernel", "keras", "jax")
    uv("pip", "install", "--python", programs / "python", *requirements, env=os.environ | {"PATH": path})
    assert_jupyter_finds_us(programs)
    run_main_job(start_kernel(python=programs / "python", env={"KERAS_BACKEND": "jax"}), keras=True)
    assert_overflows(start_kernel(python=programs / "python"))


def test_a_failed_build_disables_only_overflow_and_says_why(tmp_path, start_kernel):
    python = make_venv(tmp_path / "venv") / "python"
    uv("pip", "install", "--python", python, pure_wheel(tmp_path), "ipykernel", "numpy")
    kernel = start_kernel(python=python)
    assert "not built at install (no-such-compiler" in kernel.run("%memwatch overflow", check=False).stderr
    run_main_job(kernel, keras=False)
