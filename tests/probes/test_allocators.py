"""What only a GPU build answers, against its documented shape."""

import sys
from types import SimpleNamespace

from jupyter_memwatch.probes import allocators
from jupyter_memwatch.probes.allocators import Usage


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
    assert list(allocators.read_jax()) == [Usage("jax", 1, 3, None)]


def test_half_imported_and_broken_frameworks_are_passed_over(monkeypatch):
    for name in ("tensorflow.python.eager.context", "jax._src.xla_bridge"):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace())
    monkeypatch.setitem(sys.modules, "torch.cuda", SimpleNamespace(is_initialized=lambda: True))
    assert allocators.read() == []


def test_tensorflow_numbers_its_devices_in_their_physical_order(monkeypatch):
    devices = [SimpleNamespace(name=f"/physical_device:GPU:{index}") for index in (1, 0)]
    context = SimpleNamespace(
        _initialized=True,
        get_visible_devices=lambda kind: devices,
        get_logical_device_configuration=lambda one: [SimpleNamespace(memory_limit=2)] * (one is devices[0]),
        get_memory_info={"GPU:0": {"current": 1, "peak": 2}, "GPU:1": {"current": 3, "peak": 4}}.get,
    )
    monkeypatch.setitem(
        sys.modules, "tensorflow.python.eager.context", SimpleNamespace(context_safe=lambda: context)
    )
    assert list(allocators.read_tensorflow()) == [
        Usage("tensorflow", 0, 1, 2),
        Usage("tensorflow", 1, 3, 4, limit=2 * 2**20),
    ]
