"""numpy's core tests, and some of pandas', end the same with overflow forced on as without it."""

import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.environments import ROOT
from tests.support.kernel import MB

SUITES = {
    "numpy": ("numpy._core",),
    "pandas": tuple(
        f"pandas.tests.{part}" for part in ("reshape", "libs", "internals", "copy_view", "test_algos")
    ),
}
pytestmark = pytest.mark.timeout(3600)


def start(suite, folder, *options):
    folder.mkdir()
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow", "--tb=line"]
    command += [*options, "--junitxml", "outcomes.xml", "--pyargs", *SUITES[suite]]
    # numpy skips the tests that need more than this, which is several gigabytes for some.
    environment = os.environ | {"PYTHONPATH": str(ROOT), "NPY_AVAILABLE_MEM": "1GB", "PYTHONHASHSEED": "0"}
    with (folder / "log").open("w") as log:
        return subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)


def outcomes(folder):
    cases = ElementTree.parse(folder / "outcomes.xml").iter("testcase")
    return [
        (case.get("classname"), re.sub(r"0x\w+", "", case.get("name")), [one.tag for one in case])
        for case in cases
    ]


@pytest.mark.parametrize("suite", SUITES)
def test_each_test_has_the_same_outcome(suite, tmp_path):
    plain, forced = tmp_path / "plain", tmp_path / "forced"
    for process in (start(suite, plain), start(suite, forced, "-p", "tests_slow.overflow.forced")):
        process.wait()
    print(*((folder / "log").read_text()[-2000:] for folder in (plain, forced)))
    assert sum(not ending for *_, ending in outcomes(plain)) > 3000
    assert [pair for pair in zip(outcomes(plain), outcomes(forced), strict=True) if pair[0] != pair[1]] == []
    assert int(re.search(r"in overflow: (\d+)", (forced / "log").read_text())[1]) > 100 * MB
