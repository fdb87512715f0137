"""Watching reads a framework only once the user has started it."""

import pytest

from tests.support.kernel import MB
from tests.support.nvml import NvmlDouble, gpu
from tests.training.helpers import advice_text, snippet
from tests.training.steps import parts_total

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
    [[_, index, live, peak, *_]] = kernel.eval("[list(usage) for usage in gates.read_tensorflow('CPU')]")
    assert index == 0
    assert peak >= live >= 40 * MB


def test_tensorflows_counter_gives_each_cell_its_peak_and_the_user_the_same_figures(start_kernel, tmp_path):
    """Its CPU device has the counter that a GPU has, so it stands in for one here."""
    setup = """
        import keras, numpy as np, tensorflow as tf
        from jupyter_memwatch.probes import allocators
        allocators.read_tensorflow.__defaults__ = ("CPU",)
        info = tf.config.experimental
        tf.ones(1);
    """
    # With several threads, the order of the operations and so the peak would differ from run to run.
    env = NvmlDouble(tmp_path, gpu()).env | {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_NUM_INTEROP_THREADS": "1"}
    watched, unwatched = start_kernel(env=env), start_kernel(env=env)
    watched.run("%memwatch on")
    peaks = []
    spike, reset = "tf.random.uniform([{} * 250_000]);", "info.reset_memory_stats('/device:CPU:0')"
    for cell in (setup, spike.format(300), spike.format(300), spike.format(100), spike.format(200) + reset):
        watched.run(cell), unwatched.run(cell)
        peaks.append(watched.last_cell()["vram"]["GPU-a"]["live"]["peak"])
        assert watched.eval("info.get_memory_info('CPU:0')") == unwatched.eval(
            "info.get_memory_info('CPU:0')"
        )
    assert peaks[1:] == pytest.approx([300 * MB, 300 * MB, 100 * MB, 200 * MB], rel=0.1)
    assert peaks[1] == peaks[2]

    # TensorFlow's own peak differs by a few tensors from one process to the next, so each is small here.
    # The peak is steadier still with its graph optimizer off.
    watched.run("""
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
        layers = [keras.layers.Dense(8, "tanh") for _ in range(68)]
        model = keras.Sequential([keras.Input((4096, 8)), *layers])
        model.compile("adam", "mse")
        X, y = np.ones((128, 4096, 8), "float32"), np.ones((128, 4096, 1), "float32")
    """)
    watched.run("model.fit(X, y, batch_size=64, verbose=0);")
    (run,), (card,) = watched.last_cell()["runs"], watched.findings("step")
    parts, weights = run["parts"], watched.eval("4 * model.count_params()")
    assert (parts["weights"], parts["activations"], run["largest_batch"]) == (weights, None, None)
    assert parts["optimizer"] == pytest.approx(2 * weights, rel=0.01)
    assert parts_total(parts) == run["epochs"][0]["vram"]["GPU-a"]["live"]["peak"]
    watched.run(snippet(card, "batch_size=32"))
    (halved,) = watched.last_cell()["runs"]
    saved = parts_total(parts) - parts_total(halved["parts"])
    assert "(roughly 300 MB less)" in advice_text(card)
    assert saved == pytest.approx(300 * MB, rel=0.1)
    assert halved["largest_batch"] > 64
