from tests.conftest import kernel, start_kernel, start_shared_kernel, watched
from tests.support.environments import environment, wheel

__all__ = ["environment", "kernel", "start_kernel", "start_shared_kernel", "watched", "wheel"]
