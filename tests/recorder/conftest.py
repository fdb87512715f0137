import pytest

from jupyter_memwatch.recorder.recorder import Recorder


@pytest.fixture(autouse=True)
def runtime_dir(tmp_path, monkeypatch):
    """This process reads and writes journals where the test's kernels do."""
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "runtime"))
    return tmp_path / "runtime"


@pytest.fixture
def recorder():
    """Records this very process, once started."""
    recorder = Recorder(kernel_id="k", notebook="nötebook.ipynb")
    yield recorder
    recorder.stop()


@pytest.fixture
def started(recorder):
    recorder.start(reset_peak=True)
    return recorder
