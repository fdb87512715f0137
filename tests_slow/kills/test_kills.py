"""Real kernels under the real out-of-memory killer. One boot runs every case; see guest.py."""

import compileall
import json

import pytest

from tests.support import machine
from tests_slow.kills.guest import FATAL, SCOPES, WORK

SECONDS = 3600
pytestmark = pytest.mark.timeout(SECONDS + 600)


@pytest.fixture(scope="module")
def results(request, tmp_path_factory):
    if missing := machine.missing_packages():
        pytest.fail(f"The emulated machine needs: apt-get install {' '.join(missing)}")
    compileall.compile_dir(machine.ROOT / "jupyter_memwatch", quiet=1)  # the guest can't store bytecode
    selected = {
        item.callspec.params["scope"] for item in request.session.items if item.module is request.module
    }
    folder = tmp_path_factory.mktemp("machine")
    output = machine.run_module(
        "tests_slow.kills.guest", *sorted(selected), folder=folder, megabytes=1000, timeout=SECONDS
    )
    return {result["name"]: result for result in map(json.loads, output.splitlines())}


def result_of(results, name):
    result = results[name]
    assert "failure" not in result, result["failure"]
    return result


@pytest.mark.parametrize("work", FATAL)
@pytest.mark.parametrize("scope", SCOPES)
def test_a_death_is_explained_with_its_line(results, scope, work):
    result = result_of(results, f"{scope}-{work}")
    assert result["kills"] >= (2 if scope == "group" else 1)
    assert result["crash"]["out_of_memory"], result["card"]
    assert "ran out of memory" in result["card"]
    assert WORK[work].splitlines()[-1] in result["card"]
    assert result["crash"]["cell"]["_view"]["line"] == 2
    if work == "loop":
        assert "in load (cell 2, " in result["card"]
        assert "parts.append(np.ones(1_000_000))" in result["card"]
        assert result["crash"]["cell"]["peak_at"]["locals"][0]["name"] == "parts"


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize("scope", SCOPES)
def test_the_guard_saves_the_kernel_and_its_variables(results, scope, work):
    result = result_of(results, f"{scope}-guarded")
    assert result["kills"] == 0
    assert result[work]["error"] == ("KeyboardInterrupt" if work == "loop" else "MemoryError")
    assert ("guard interrupted" if work == "loop" else "guard refused") in result[work]["text"]
    assert result[work]["sum"] == 499_999_500_000
