import gc
import os
import subprocess
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support.kernel import Kernel

pytest_plugins = ["tests.support.environments", "tests.support.command"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
# Hypothesis also draws literals from our imported modules, so the examples would depend on the tests before.
providers.is_local_module_file = lambda path: False

# Idle threads of numerical libraries would spin, and take the processor from the other tests.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# A share of the disk would let what else is on it decide whether overflow has room.
os.environ["MEMWATCH_KEEP_FREE"] = "500MB"

# These start first, so that no worker is left alone with a long file at the end.
LONG = (
    "tests/browser/",
    "tests/training/",
    "tests/edits/",
    "tests/runner/",
    "tests/overflow/",
    "tests/test_",
    "tests/privacy/",
    "tests/fixes/",
    "tests/account/",
    "tests/peaks/",
)


def pytest_collection_modifyitems(items):
    def place(item):
        return next((at for at, start in enumerate(LONG) if item.nodeid.startswith(start)), len(LONG))

    items.sort(key=place)


@pytest.fixture(scope="module", autouse=True)
def _frozen_heap():
    """A fix collects garbage several times, and would go through all that earlier tests imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def start_kernel(tmp_path):
    """Starts kernels in the test's folder, and ends them with the test."""
    started = []

    def start(**options):
        started.append(Kernel(tmp_path, **options))
        return started[-1]

    yield start
    for kernel in started:
        kernel.close()


@pytest.fixture(scope="module")
def start_shared_kernel(tmp_path_factory):
    """Starts kernels that the tests of a file take turns on, each with `setup` run in it."""
    with ExitStack() as started:

        def start(setup="", *, folder="shared", **options):
            kernel = started.enter_context(closing(Kernel(tmp_path_factory.mktemp(folder), **options)))
            kernel.run(setup)
            return kernel

        yield start


@pytest.fixture
def kernel(start_kernel):
    """A kernel in which nothing has run."""
    return start_kernel()


@pytest.fixture
def watched(kernel):
    """A watched kernel with numpy imported as np."""
    kernel.run("import numpy as np\n%memwatch on")
    return kernel


@pytest.fixture
def lookalike():
    """Starts processes that have a command line and do nothing, and gives their ids."""
    with ExitStack() as started:

        def start(*words, user=None, **env):
            command, pipe = ["sh", "-c", "echo; read _", *words], subprocess.PIPE
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, user=user, env=os.environ | env)
            # Popen returns while the command line and the environment in /proc may still be empty.
            started.enter_context(process).stdout.readline()
            return process.pid

        yield start
