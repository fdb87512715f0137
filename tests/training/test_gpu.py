"""Frameworks that take the whole card, and other processes that hold it or the RAM."""

import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest

from jupyter_memwatch.codec import to_plain
from jupyter_memwatch.libraries import cupy, jax, tensorflow, torch
from jupyter_memwatch.model import Gpu, GpuReading, Ram
from jupyter_memwatch.probes import allocators, cuda
from jupyter_memwatch.probes.allocators import Usage
from jupyter_memwatch.probes.neighbours import Neighbour
from jupyter_memwatch.rules.gpu import find_greedy
from jupyter_memwatch.rules.neighbours import find_neighbours
from tests.support.kernel import wait_until
from tests.support.nvml import GB, NvmlDouble, gpu
from tests.training.helpers import snippet, snippets


def card(process=None, live=None):
    now = GpuReading(process, process, live, 16 * GB - (process or 0))
    return Gpu(uuid="GPU-a", name="T4", total=16 * GB, now=now)


def find(name, reading, *, started=True, restrained=False, peak=None, reserved=None, others=()):
    library = {"tensorflow": tensorflow.TensorFlow, "jax": jax.Jax, "torch": torch.Torch}[name]()
    gate = "torch_cuda_started" if name == "torch" else f"{name}_started"
    with (
        mock.patch(f"jupyter_memwatch.probes.allocators.{gate}", return_value=True),
        mock.patch(f"jupyter_memwatch.libraries.{name}._is_restrained", return_value=restrained, create=True),
    ):
        framework = replace(library.gpu_use(), started=started)
    own = [] if peak is None else [Usage(name, 0, reading.now.live, peak, reserved)]
    return [to_plain(finding) for finding in find_greedy([reading], [framework], [*own, *others], {})]


def test_a_framework_that_holds_far_more_than_it_uses_needs_a_restart():
    (finding,) = find("tensorflow", card(15 * GB, GB), peak=2 * GB)
    assert "holds 15 GB of GPU 0 and has used at most 2 GB" in finding["message"]
    assert "needs a restart" in finding["message"]
    assert "memory_limit=3815" in snippet(finding, "memory_limit")


@pytest.mark.parametrize(
    ("reading", "options"),
    [
        (card(15 * GB, GB), {"peak": 9 * GB}),
        (card(15 * GB, GB), {"peak": GB, "restrained": True}),
        (card(GB, 10**6), {"peak": 10**6}),
        (card(None, GB), {"peak": GB}),
        (card(15 * GB), {}),
        (card(15 * GB, GB), {"peak": GB, "others": [Usage("torch", 0, GB, GB, 13 * GB)]}),
    ],
    ids=[
        "it needed it",
        "capped",
        "just the context",
        "no process figure",
        "no live figure",
        "it is torch's",
    ],
)
def test_no_finding_without_evidence(reading, options):
    assert find("tensorflow", reading, **options) == []


def test_the_advice_for_jax_and_torch_runs(kernel):
    (jax,) = find("jax", card(12 * GB, GB), peak=GB, reserved=12 * GB)
    (torch,) = find("torch", card(12 * GB, GB), peak=11 * GB, reserved=12 * GB)
    assert "without a restart" in torch["message"]
    for code in snippets(jax) + snippets(torch):
        kernel.run(code)
    kernel.run("from jaxlib.xla_client import generate_pjrt_gpu_plugin_options as options")
    assert kernel.eval("[options()['preallocate'], options()['memory_fraction']]") == [False, 0.13]


def test_another_kernel_that_holds_the_card_is_named_and_left_running(start_kernel, tmp_path):
    other = start_kernel(env={"JPY_SESSION_NAME": "work/old run.ipynb"})
    gpus = NvmlDouble(tmp_path, gpu(used=13 * GB), f"proc GPU-a {other.pid} {13 * GB}", gpu("GPU-b"))
    kernel = start_kernel(env=gpus.env)
    (finding,) = wait_until(lambda: kernel.findings("neighbours"))
    assert finding["message"] == (
        "GPU 0 has 3 GB of 16 GB free. Other processes hold 13 GB, "
        f"above all the kernel of old run.ipynb (pid {other.pid}) with 13 GB."
    )
    assert finding["fixes"] == []

    kernel.run("%memwatch on")
    failure = kernel.run(
        "raise RuntimeError('CUDA out of memory. Tried to allocate 4.00 GiB. GPU 0')", check=False
    )
    assert "old run.ipynb" in failure.text

    kernel.run(snippet(finding, "CUDA_VISIBLE_DEVICES"))
    wait_until(lambda: [card["uuid"] for card in kernel.snapshot()["gpus"]] == ["GPU-b"])
    assert kernel.findings("neighbours") == []
    assert other.eval("1") == 1


OTHERS = [Neighbour(7, "chrome", False, None, 9 * GB, {}), Neighbour(8, "sh", False, None, 10**6, {})]


def test_ram_that_others_hold_is_named_when_it_is_short():
    (finding,) = find_neighbours(Ram(2 * GB, 0, 16 * GB, "host", 2 * GB), [], OTHERS)
    assert finding.message == (
        "Only 2 GB of 16 GB of RAM is free. Other processes hold 12 GB, above all chrome (pid 7) with 9 GB."
    )


@pytest.mark.parametrize(
    "ram",
    [
        Ram(GB, 0, 32 * GB, "host", 20 * GB),
        Ram(13 * GB, 0, 16 * GB, "host", GB),
        Ram(GB, 12 * GB, 16 * GB, "cgroup", GB),
        Ram(GB, 0, 16 * GB, "RLIMIT_AS", GB),
    ],
    ids=["plenty left", "it is ours", "it is our workers'", "our own limit"],
)
def test_neighbours_are_not_blamed_otherwise(ram):
    assert find_neighbours(ram, [], OTHERS) == []


@pytest.mark.parametrize(
    ("name", "value", "is_restrained"),
    [
        ("XLA_PYTHON_CLIENT_ALLOCATOR", "platform", True),
        ("XLA_PYTHON_CLIENT_ALLOCATOR", "BFC", False),
        ("XLA_PYTHON_CLIENT_ALLOCATOR", "default", False),
        ("XLA_CLIENT_MEM_FRACTION", "0.2", True),
    ],
)
def test_only_a_setting_that_changes_jaxs_pool_restrains_it(monkeypatch, name, value, is_restrained):
    monkeypatch.setenv(name, value)
    assert jax._is_restrained() == is_restrained


@pytest.mark.parametrize(
    ("forced", "grows", "is_restrained"),
    [("true", False, True), ("True", False, False), ("false", True, False)],
)
def test_tensorflows_variable_counts_in_lower_case_and_overrides_the_call(
    monkeypatch, forced, grows, is_restrained
):
    device = mock.Mock(device_type="GPU")
    context = SimpleNamespace(
        _physical_devices=[device],
        _visible_device_list=[device],
        _memory_growth_map={device: grows},
        _virtual_device_map={},
        _initialized=True,
    )
    monkeypatch.setitem(
        sys.modules, "tensorflow.python.eager.context", SimpleNamespace(context_safe=lambda: context)
    )
    monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", forced)
    use = tensorflow.TensorFlow().gpu_use()
    assert use.restrained == is_restrained
    if forced == "false":
        exec(use.grow_code, {})
        assert tensorflow.TensorFlow().gpu_use().restrained


def test_a_fix_leaves_cupy_alone_until_cuda_has_started(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cupy", module := mock.MagicMock())
    assert (cupy.CuPy().release_caches(), allocators.read(), module.mock_calls) == (0, [], [])
    module.get_default_memory_pool().total_bytes.side_effect = [9, 2, 2]
    module.get_default_memory_pool().configure_mock(used_bytes=lambda: 1, get_limit=lambda: 0)
    module.cuda.runtime.getDevice.return_value = 1
    monkeypatch.setattr(allocators, "_cupy_pools", {})
    monkeypatch.setattr(cuda, "_was_seen", False)
    with (tmp_path / "nvidia-uvm").open("w"):
        assert cupy.CuPy().release_caches() == 7
        assert allocators.read() == [Usage("cupy", 1, 1, None, 2)]
