"""Watching reads a framework only once the user has started it."""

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
