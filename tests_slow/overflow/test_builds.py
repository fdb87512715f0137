"""The C library at length, and built in other ways."""

import pytest

from jupyter_memwatch.overflow import build
from tests.overflow.test_stress import build_stress, run_stress
from tests.support.environments import make_venv, uv

ELF_MACHINES = {"x86_64": 62, "aarch64": 183}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build_stress(tmp_path_factory.mktemp("stress"))


@pytest.mark.parametrize("seed", range(100, 108))
def test_a_long_stress(program, tmp_path, seed):
    run_stress(program, tmp_path, seed, steps=1000)


@pytest.mark.timeout(900)
def test_it_builds_for_both_processors_with_no_warning(tmp_path):
    python = make_venv(tmp_path / "venv") / "python"
    uv("pip", "install", "--python", python, "ziglang")
    for machine, number in ELF_MACHINES.items():
        compiler = [str(python), *build.zig_compiler(machine)[1:]]
        assert build.compile_library(compiler, tmp_path / machine, build.STRICT) is None
        assert (tmp_path / machine).read_bytes()[18] == number
