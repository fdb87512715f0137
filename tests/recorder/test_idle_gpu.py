"""A card is left asleep until the kernel uses it or the user asks, and a broken pynvml is only a note."""

import ctypes
import sys
from types import SimpleNamespace

import pytest

from jupyter_memwatch.model import NO_VRAM, GpuReading, Span, Vram
from jupyter_memwatch.probes import cuda
from jupyter_memwatch.recorder.reader import read_update
from jupyter_memwatch.report.cards import gauges
from tests.recorder.helpers import wait_for_samples
from tests.support.kernel import wait_until
from tests.support.nvml import GB, OPEN_CUDA, NvmlDouble, gpu

UNTIL_SEEN = "while not os.path.exists('seen'): time.sleep(0.02)"


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return NvmlDouble(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def kernel(start_kernel, driver, monkeypatch):
    driver.set(gpu(used=3 * GB))
    driver.log.write_text("")
    kernel = start_kernel(env=driver.env)
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(kernel.runtime_dir))
    kernel.run("import os, subprocess, sys, time\n%memwatch on")
    wait_until(lambda: read_update(kernel.id).state.gpus and is_closed(driver))
    return kernel


def is_closed(driver):
    calls = driver.log.read_text()
    return calls.count(" init ") == calls.count(" shutdown ")


def wait_for_device(kernel, size):
    wait_for_samples(kernel.id, lambda sample: sample.gpus and sample.gpus["GPU-a"].device == size)


def test_the_driver_is_opened_only_to_list_the_cards_and_on_request(kernel, driver):
    calls = driver.log.read_text()
    assert calls.count(" init ") == 1
    kernel.run("time.sleep(1.1)")
    assert "Out of RAM" in kernel.run("raise MemoryError", check=False).text
    assert driver.log.read_text() == calls
    assert read_update(kernel.id).cells[-1].vram == {"GPU-a": Vram()}

    driver.set(gpu(used=5 * GB))
    wait_until(lambda: kernel.snapshot()["gpus"][0]["_view"]["now"]["device"] == 5 * GB)
    wait_until(lambda: is_closed(driver))
    # The view lasts, so it gets no figure that would go stale.
    state = read_update(kernel.id).state
    assert (state.gpus[0].total, state.gpus[0].now) == (16 * GB, GpuReading())
    assert gauges(state).endswith("GPU 0 is not used by this kernel")


def test_any_library_that_opens_the_gpu_starts_the_readings_within_its_cell(kernel, driver):
    driver.set(gpu(used=3 * GB), f"proc GPU-a {kernel.pid} {2 * GB}")
    request = kernel.send(f"{OPEN_CUDA}\n{UNTIL_SEEN}\ntime.sleep(0.02)")  # samples are followed no faster
    wait_for_device(kernel, 3 * GB)
    (kernel.folder / "seen").touch()
    kernel.wait(request)
    assert read_update(kernel.id).cells[-1].vram["GPU-a"].process == Span(0, 2 * GB, 2 * GB)
    wait_until(lambda: not kernel.snapshot()["gpus"][0]["_view"]["idle"])


def test_a_child_wakes_the_readings_for_as_long_as_it_has_the_gpu_open(kernel, driver):
    kernel.run(f"child = subprocess.Popen([sys.executable, '-c', {OPEN_CUDA + '; input()'!r}], stdin=-1)")
    wait_for_device(kernel, 3 * GB)
    kernel.run("child.communicate(b'\\n');")
    wait_until(lambda: read_update(kernel.id).samples[-1].gpus == {"GPU-a": GpuReading()})
    assert is_closed(driver)


@pytest.mark.parametrize("loaded", [(), ("nvcuda.dll",)])
def test_on_windows_the_sign_is_the_cuda_library(monkeypatch, loaded):
    kernel32 = SimpleNamespace(GetModuleHandleW=lambda name: 2**40 if name in loaded else None)
    with monkeypatch.context() as patch:
        patch.setattr(ctypes, "WinDLL", {"kernel32": kernel32}.get, raising=False)
        patch.setattr(sys, "platform", "win32")
        found = cuda.is_loaded_on_windows()
    assert found == bool(loaded)


def test_a_pynvml_that_cannot_work_is_one_note_and_no_traceback(start_kernel, driver, tmp_path):
    (tmp_path / "pynvml.py").write_text("NVMLError = OSError")
    kernel = start_kernel(env=driver.env)
    printed = kernel.run("%memwatch on").stderr + kernel.run("import time; time.sleep(0.01)").stderr
    (note,) = wait_until(lambda: [note for note in kernel.snapshot()["_view"]["notes"] if NO_VRAM in note])
    assert "AttributeError" in note
    kernel.run("import jupyter_memwatch\nfrom jupyter_memwatch.report.cards import gauges")
    assert "no GPU" not in kernel.eval("gauges(jupyter_memwatch.snapshot())")
    assert "Traceback" not in printed
