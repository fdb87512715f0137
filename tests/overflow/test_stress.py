"""The C library alone, under the undefined-behaviour sanitizer. stress.c has the model."""

import shutil
import subprocess
from pathlib import Path

import pytest

from jupyter_memwatch.overflow import build
from tests.support.environments import give_up
from tests.support.kernel import MB

SANITIZED = (*build.STRICT, "-g", "-fsanitize=undefined", "-fno-sanitize-recover=all")


def build_stress(folder):
    if not shutil.which("cc"):
        give_up("COMPILER", "There is no C compiler.")
    assert build.compile_library(["cc"], folder / build.LIBRARY, SANITIZED) is None
    source, headers = Path(__file__).with_name("stress.c"), build.HERE / "native"
    command = ["cc", "-O2", *SANITIZED, "-pthread", f"-I{headers}", source, folder / build.LIBRARY]
    subprocess.run([*command, "-o", folder / "stress"], check=True)
    return folder / "stress"


def run_stress(program, folder, seed, steps):
    done = subprocess.run([program, folder, str(seed), str(steps)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    in_overflow, forks = map(int, done.stdout.split())
    assert in_overflow > 50 * MB
    assert forks > 3
    assert not list(folder.iterdir())


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build_stress(tmp_path_factory.mktemp("stress"))


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.thorough)])
def test_contents_match_the_model_through_threads_resizes_purges_and_forks(program, tmp_path, seed):
    run_stress(program, tmp_path, seed, steps=200)
