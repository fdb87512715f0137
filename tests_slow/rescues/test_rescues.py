"""Overflow under the real out-of-memory killer, as an ordinary user. One boot a version; see guest.py."""

import compileall
import functools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import machine
from tests_slow.rescues.workloads import WORKLOADS

SECONDS = 5400
PRINT_ANONYMOUS = "print(open('/proc/self/status').read().split('RssAnon:')[1].split()[0])"
pytestmark = pytest.mark.timeout(SECONDS + 600)


@pytest.fixture(scope="module")
def results(request, tmp_path_factory):
    if missing := machine.missing_packages():
        pytest.fail(f"The emulated machine needs: apt-get install {' '.join(missing)}")
    compileall.compile_dir(machine.ROOT / "jupyter_memwatch", quiet=1)  # the guest can't store bytecode
    machine.download()
    chosen = [item.callspec.params for item in request.session.items if item.module is request.module]
    versions = sorted({one["version"] for one in chosen})
    folders = {version: tmp_path_factory.mktemp(f"v{version}") for version in versions}

    def boot(version):
        cases = [one["case"] for one in chosen if one["version"] == version]
        options = {
            "folder": folders[version],
            "megabytes": 2500,
            "timeout": SECONDS,
            "cgroup_version": version,
        }
        output = machine.run_module("tests_slow.rescues.guest", *cases, **options)
        return {result["name"]: result for result in map(json.loads, output.splitlines())}

    with ThreadPoolExecutor() as pool:
        by_version = dict(zip(folders, pool.map(boot, folders), strict=True))

    def result_of(version, name):
        result = by_version[version][name]
        assert "failure" not in result, result["failure"]
        return result

    return result_of


@functools.cache
def with_no_limit(case):
    """Return the line that it prints here, and the anonymous memory that it ends with."""
    _, imports, cells = WORKLOADS[case]
    script = "\n".join([imports, *cells, PRINT_ANONYMOUS])
    printed, kilobytes = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    return printed, int(kilobytes) * 1024


@pytest.mark.parametrize(
    ("version", "case"), [(2, "forks"), *((v, one) for v in (1, 2) for one in WORKLOADS if one != "forks")]
)
def test_what_is_killed_as_written_finishes_with_an_equal_checksum(results, version, case):
    checksum, need = with_no_limit(case)
    assert need >= 2 * WORKLOADS[case].limit
    plain, rescued = results(version, f"{case}-plain"), results(version, f"{case}-overflow")
    assert (plain["code"], plain["kills"] > 0) == (1, True), plain["text"]
    assert "jupyter memwatch run work.ipynb --overflow" in plain["text"]
    assert (rescued["code"], rescued["kills"]) == (0, 0), rescued["text"]
    assert rescued["printed"].strip() == checksum


@pytest.mark.parametrize(("version", "case"), [(1, "live"), (2, "live")])
def test_a_cell_that_the_guard_stopped_finishes_in_the_same_kernel(results, version, case):
    result = results(version, case)
    *_, stopped, _, again, check = result["cells"]
    assert (stopped["error"], again["error"], result["kills"]) == ("MemoryError", None, 0)
    assert "%memwatch overflow" in stopped["text"]
    assert check["printed"].strip() == with_no_limit("numpy")[0]


@pytest.mark.parametrize(("version", "case"), [(1, "unrefusable")])
def test_the_guard_stops_a_call_that_cant_be_refused_and_the_kernel_lives(results, version, case):
    result = results(version, case)
    _, _, polars, _, zeros, check = result["cells"]
    assert (polars["error"], zeros["error"], result["kills"]) == ("KeyboardInterrupt", "KeyboardInterrupt", 0)
    assert check["printed"].strip() == "42"


@pytest.mark.parametrize(("version", "case"), [(1, "full")])
def test_a_full_disk_fails_the_cell_cleanly_and_a_kill_leaves_nothing(results, version, case):
    result = results(version, case)
    tmpfs, _, fits, too_much, small_objects, check = result["cells"]
    assert "is on tmpfs, which is RAM itself" in tmpfs["text"]
    assert (fits["error"], too_much["error"], small_objects["error"]) == (
        None,
        "MemoryError",
        "KeyboardInterrupt",
    )
    assert all("no more room on its disk" in cell["text"] for cell in (too_much, small_objects))
    assert (check["printed"].strip(), result["kills"], result["names"]) == ("25000000", 0, [])
    assert 0.149 < min(result["free"]) < 0.16
