from tests.recorder.conftest import recorder, runtime_dir, started

__all__ = ["recorder", "runtime_dir", "started"]
