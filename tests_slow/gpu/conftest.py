"""The suite for a real card, or with MEMWATCH_CUDA_DOUBLE=1 for the stand-in. It needs no network.

No test takes more than 8 GB, and errors come from a cap, never from a full card. The figures go to
gpu-figures.json, or to the folder in OUT, so that the stand-ins can be corrected from them.
"""

import importlib.util
import json
import os
import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.support.kernel import Kernel
from tests_slow.gpu import stand_in

ROOT = Path(__file__).parents[2]
IS_DOUBLE = os.environ.get("MEMWATCH_CUDA_DOUBLE") == "1"


def pytest_configure(config):
    config.addinivalue_line("markers", "card: the stand-in can't show this")
    config.addinivalue_line("markers", "stand_in: on a real card, this would take too much")
    config.addinivalue_line("markers", "needs(package): skipped without it")
    if not IS_DOUBLE and not shutil.which("nvidia-smi"):
        pytest.exit("No NVIDIA card was found. Without one, run `make test-cuda-double`.", 1)


def pytest_runtest_setup(item):
    if IS_DOUBLE and item.get_closest_marker("card"):
        pytest.skip("it needs a real card")
    if not IS_DOUBLE and item.get_closest_marker("stand_in"):
        pytest.skip("it needs the stand-in")
    for marker in item.iter_markers("needs"):
        if not importlib.util.find_spec(marker.args[0]):
            pytest.skip(f"{marker.args[0]} is not installed")


@pytest.fixture(scope="session")
def figures():
    found = {"card": "stand-in" if IS_DOUBLE else "real"}
    yield found
    (Path(os.environ.get("OUT", ROOT)) / "gpu-figures.json").write_text(json.dumps(found, indent=1))


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """Gives the variables for a kernel in a folder."""
    library = IS_DOUBLE and stand_in.build(tmp_path_factory.mktemp("cuda"))
    path = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    return lambda folder: {"PYTHONPATH": path} | (stand_in.environment(library, folder) if library else {})


def _starter(tmp_path_factory, environment):
    with ExitStack() as started:

        def start(setup="", *, watch=True, **env):
            folder = tmp_path_factory.mktemp("kernel")
            kernel = started.enter_context(closing(Kernel(folder, env=environment(folder) | env)))
            kernel.run("%load_ext jupyter_memwatch\n%memwatch on" if watch else "")
            # The stand-in has no cuDNN, so convolutions take torch's own kernels there.
            kernel.run(setup.replace("{has_cudnn}", str(not IS_DOUBLE)))
            return kernel

        yield start


@pytest.fixture
def start(tmp_path_factory, environment):
    yield from _starter(tmp_path_factory, environment)


@pytest.fixture(scope="module")
def start_shared(tmp_path_factory, environment):
    yield from _starter(tmp_path_factory, environment)
