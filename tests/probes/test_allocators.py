"""The gates against the real frameworks; what only a GPU build answers, against its documented shape."""

import sys
from types import SimpleNamespace

from jupyter_memwatch.probes import allocators
from jupyter_memwatch.probes.allocators import Usage
from tests.support.kernel import MB
from tests.support.nvml import NvmlDouble, gpu

GATES = "[gates.tensorflow_started(), gates.jax_started(), gates.torch_cuda_started()]"


def test_watching_imports_no_framework_and_starts_none(start_kernel, tmp_path):
    kernel = start_kernel(env=NvmlDouble(tmp_path, gpu()).env | {"TF_ENABLE_ONEDNN_OPTS": "1"})
    kernel.run("%memwatch on\nimport sys\nfrom jupyter_memwatch.probes import allocators as gates")
    assert kernel.snapshot()["gpus"]
    assert not kernel.eval("sorted({'tensorflow', 'jax', 'torch', 'keras', 'numpy'} & set(sys.modules))")

    kernel.run("import torch, tensorflow as tf, jax, time; time.sleep(0.6)")
    kernel.snapshot()
    assert kernel.eval(GATES) == [False, False, False]
    assert not kernel.eval("jax._src.xla_bridge.backends_are_initialized()")
    kernel.run("""
        cpu = tf.config.list_physical_devices("CPU")[0]  # the next line raises once TensorFlow has started
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        tensor, array = tf.random.uniform([10_000_000]), jax.numpy.ones(3)
    """)
    assert kernel.eval(GATES) == [True, True, False]
    assert kernel.eval("[*gates.read_tensorflow(), *gates.read_jax(), *gates.read_torch()]") == []
    [[_, index, live, peak, _]] = kernel.eval("[list(usage) for usage in gates.read_tensorflow('CPU')]")
    assert index == 0
    assert peak >= live >= 40 * MB


def test_torch_is_read_by_index_once_started(monkeypatch):
    stats = {"allocated_bytes": {"all": {"current": 3, "peak": 5}}, "reserved_bytes": {"all": {"current": 8}}}
    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        device_count=lambda: 2,
        memory_stats_as_nested_dict=[{}, stats].__getitem__,
    )
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    assert list(allocators.read_torch()) == [Usage("torch", 1, 3, 5, 8)]


def test_jax_figures_of_minus_one_are_unknown(monkeypatch):
    def device(index, **stats):
        return SimpleNamespace(platform="gpu", local_hardware_id=index, memory_stats=lambda: stats)

    devices = [device(0, bytes_in_use=-1), device(1, bytes_in_use=3, peak_bytes_in_use=-1, pool_bytes=-1)]
    bridge = SimpleNamespace(_default_backend=SimpleNamespace(local_devices=lambda: devices))
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", bridge)
    assert list(allocators.read_jax()) == [Usage("jax", 1, 3, 3, None)]


def test_half_imported_and_broken_frameworks_are_passed_over(monkeypatch):
    for name in ("tensorflow.python.eager.context", "jax._src.xla_bridge"):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace())
    monkeypatch.setitem(sys.modules, "torch.cuda", SimpleNamespace(is_initialized=lambda: True))
    assert allocators.read() == []
