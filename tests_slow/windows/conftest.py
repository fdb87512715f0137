import platform
import shutil

import pytest

from tests.support.environments import pure_wheel
from tests_slow.windows import wine


@pytest.fixture(scope="session")
def windows(tmp_path_factory):
    """The path of python.exe, with our wheel installed."""
    if platform.machine() != "x86_64":
        pytest.skip("Python for Windows runs under wine only on x86_64.")
    if not shutil.which("wine"):
        pytest.skip("wine is not on PATH. On Debian: apt-get install wine wine64")
    if not shutil.which("micromamba"):
        pytest.skip("micromamba, which fetches Python for Windows, is not on PATH.")
    wine.set_up()
    wine.keep_running()
    wine.install(pure_wheel(tmp_path_factory.mktemp("wheel")))
    yield wine.PYTHON / "python.exe"
    wine.run("wineserver", "--kill", check=False)  # this prefix's alone


@pytest.fixture
def python(windows, tmp_path):
    return wine.launcher(tmp_path / "python", windows)


@pytest.fixture
def kernel(start_kernel, python):
    return start_kernel(python=python)
