import pytest

from tests.support.kernel import MB

SETUP = "import mmap, multiprocessing, os, subprocess, sys, threading, time, zlib, numpy as np"


@pytest.fixture(scope="module")
def shared_kernel(start_shared_kernel):
    return start_shared_kernel(SETUP, env={"MEM_LIMIT": str(400 * MB)})


@pytest.fixture
def overflowing(shared_kernel):
    """A kernel with a limit of 400 MB, so that overflow begins at 200 MB."""
    shared_kernel.run(f"%reset -f\n__spec__ = None  # for spawn\n{SETUP}\n%memwatch overflow --dir .")
    return shared_kernel
