"""VRAM by cell and on the curve, in a real kernel on a stand-in for the driver's library."""

import pytest

from jupyter_memwatch.model import Span
from jupyter_memwatch.recorder.reader import read_update
from tests.recorder.helpers import sampler_of, wait_for_samples
from tests.support.kernel import wait_until
from tests.support.nvml import GB, OPEN_CUDA, START_TORCH, NvmlDouble, gpu

B = gpu("GPU-b", used=7 * GB)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return NvmlDouble(tmp_path_factory.mktemp("driver"), gpu(used=GB), B)


def watch(kernel):
    kernel.run(f"import os, sys, time\n{OPEN_CUDA}\n%memwatch on")
    wait_until(lambda: read_update(kernel.id).state.gpus)
    return kernel


@pytest.fixture(scope="module")
def shared_kernel(start_shared_kernel, driver):
    return start_shared_kernel(env=driver.env)


@pytest.fixture
def kernel(shared_kernel, driver, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(shared_kernel.runtime_dir))
    driver.set(gpu(used=GB), B)
    watch(shared_kernel).snapshot()
    return shared_kernel


def vram_of(kernel, code):
    kernel.run(code)
    return read_update(kernel.id).cells[-1].vram


def test_a_short_cell_is_charged_with_what_it_took(kernel, driver):
    took = vram_of(kernel, driver.code(gpu(used=5 * GB), B, f"proc GPU-a {kernel.pid} {4 * GB}"))
    assert (took["GPU-a"].device, took["GPU-a"].process) == (
        Span(GB, 5 * GB, 5 * GB),
        Span(0, 4 * GB, 4 * GB),
    )
    assert (took["GPU-b"].device, took["GPU-b"].process) == (Span(7 * GB, 7 * GB, 7 * GB), None)
    assert took["GPU-a"].live is None

    freed = vram_of(kernel, driver.code(gpu(used=2 * GB), B, f"proc GPU-a {kernel.pid} {GB}"))
    assert freed["GPU-a"].process == Span(4 * GB, GB, 4 * GB)
    assert vram_of(kernel, "time.sleep(0.2)")["GPU-a"].process == Span(GB, GB, GB)


def test_a_peak_inside_a_cell_comes_from_the_sampler(kernel, driver):
    request = kernel.send(
        f"{driver.code(gpu(used=9 * GB), B)}\n"
        "while not os.path.exists('seen'): time.sleep(0.02)\n"
        f"{driver.code(gpu(used=2 * GB), B)}"
    )
    wait_for_samples(kernel.id, lambda sample: sample.gpus and sample.gpus["GPU-a"].device == 9 * GB)
    (kernel.folder / "seen").touch()
    kernel.wait(request)
    assert read_update(kernel.id).cells[-1].vram["GPU-a"].device == Span(GB, 2 * GB, 9 * GB)


def test_trivial_cells_do_not_each_ask_the_driver(kernel, driver):
    driver.log.write_text("")
    for _ in range(40):
        kernel.run("x = 1")
    assert driver.log.read_text().count(f"{kernel.pid} memory_v2 GPU-a") < 30


def test_visible_devices_are_followed_until_cuda_has_read_them(start_kernel, driver, monkeypatch):
    driver.set(gpu(), B)
    kernel = start_kernel(env=driver.env)
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(kernel.runtime_dir))
    kernel.run("import os, time\n%memwatch on")
    wait_for_gpus(kernel, 2)
    kernel.run("os.environ['CUDA_VISIBLE_DEVICES'] = '1'")
    assert [(found.uuid, found.index) for found in wait_for_gpus(kernel, 1)] == [("GPU-b", 0)]
    assert kernel.findings("gpu") == []
    late = f"{OPEN_CUDA}; time.sleep(0.01)\nos.environ['CUDA_VISIBLE_DEVICES'] = '0'"
    assert list(vram_of(kernel, late)) == ["GPU-b"]
    wait_for_samples(kernel.id, lambda sample: list(sample.gpus) == ["GPU-b"])
    (finding,) = kernel.findings("gpu")
    assert finding["message"].startswith("CUDA_VISIBLE_DEVICES is now '0', but was '1' when CUDA started")


def test_a_client_of_mps_has_its_share(kernel, driver):
    took = vram_of(kernel, driver.code(gpu(used=5 * GB), B, f"proc GPU-a {kernel.pid} {4 * GB} M"))
    assert took["GPU-a"].process.end == 4 * GB


def wait_for_gpus(kernel, count):
    return wait_until(lambda: len(gpus := read_update(kernel.id).state.gpus) == count and gpus)


def test_a_lost_gpu_is_unknown_and_the_other_goes_on(kernel, driver):
    after = vram_of(kernel, driver.code(B))
    assert (after["GPU-a"].device, after["GPU-b"].device.end) == (None, 7 * GB)
    snapshot = kernel.snapshot()
    assert [(found["total"], found["_view"]["lost"]) for found in snapshot["gpus"]] == [
        (16 * GB, True),
        (16 * GB, False),
    ]
    assert "no longer answers" in snapshot["_view"]["notes"][0]


def test_a_neighbour_is_named_with_its_notebook_and_vram(kernel, driver, lookalike):
    other = lookalike("-m", "ipykernel_launcher", JPY_SESSION_NAME="other.ipynb")
    driver.set(
        gpu(), B, f"proc GPU-b {other} {GB}", f"proc GPU-b {kernel.pid} {2 * GB}", "proc GPU-b 4194303 9"
    )
    kernel.run("from jupyter_memwatch.probes.neighbours import largest")
    found = kernel.eval("[vars(n) for n in largest(1, on_gpu=True)]")
    assert [(n["pid"], n["is_kernel"], n["notebook"], n["vram"]) for n in found if n["vram"]] == [
        (other, True, "other.ipynb", {"GPU-b": GB})
    ]


def test_live_tensors_follow_the_framework_to_its_gpu(start_kernel, driver):
    driver.set(gpu(), B)
    kernel = watch(start_kernel(env=driver.env | {"CUDA_VISIBLE_DEVICES": "1,0"}))
    kernel.run(START_TORCH)
    vram = vram_of(kernel, f"allocate({3 * GB}); allocate({GB})")
    assert (vram["GPU-b"].live, vram["GPU-a"].live) == (Span(0, GB, 3 * GB), None)
    below = vram_of(kernel, f"allocate({2 * GB})")["GPU-b"]
    assert (below.live, below.sampled, vram["GPU-b"].sampled) == (Span(GB, 2 * GB, 2 * GB), True, False)
    wait_for_samples(kernel.id, lambda sample: sample.gpus and sample.gpus["GPU-b"].live == 2 * GB)
    # CUDA has read the variable by now.
    assert list(vram_of(kernel, "os.environ['CUDA_VISIBLE_DEVICES'] = '0'")) == ["GPU-b", "GPU-a"]


def test_a_driver_that_hangs_holds_up_neither_cells_nor_the_curve(start_kernel, driver):
    driver.set(gpu(), B)
    kernel = watch(start_kernel(env=driver.env))
    driver.set(gpu(), B, "delay memory * 3600000")
    sampler = wait_until(lambda: sampler_of(kernel.pid))
    driver.log.write_text("")
    wait_until(lambda: f"{sampler.pid} memory" in driver.log.read_text())
    for _ in range(3):
        kernel.run("time.sleep(0.01)")
    before = kernel.rss()
    kernel.run("data = b'x' * 80_000_000")
    wait_for_samples(kernel.id, lambda sample: sample.rss > before + 70_000_000)
    assert driver.log.read_text().count(f"{kernel.pid} memory") == 1
    kernel.run("%memwatch off")
    assert not kernel.samplers()


def test_stopping_closes_the_driver(kernel, driver):
    driver.log.write_text("")
    kernel.run("%memwatch off")
    assert f"{kernel.pid} shutdown" in driver.log.read_text()
    assert len(kernel.snapshot()["gpus"]) == 2
    calls = driver.log.read_text()
    assert calls.count(f"{kernel.pid} shutdown") == calls.count(f"{kernel.pid} init") + 1
