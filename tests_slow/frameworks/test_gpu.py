"""The advice for a framework that takes the whole card, run on the real TensorFlow."""

from tests.support.nvml import NvmlDouble, gpu
from tests.training.helpers import snippets


def test_tensorflow_is_told_while_it_is_still_early(start_kernel, tmp_path):
    gpus = NvmlDouble(tmp_path, gpu())
    kernel = start_kernel(env=gpus.env)
    kernel.run("%memwatch on\n__import__('tensorflow');")
    # A CPU-only build rightly gets no such advice.
    kernel.run(
        "import sys; sys.modules['tensorflow.python.platform.build_info'].build_info['is_cuda_build'] = True"
    )
    assert kernel.findings("gpu") == []  # as when torch's SummaryWriter has imported it
    kernel.run("from tensorflow.keras.layers import Dense")
    assert len(kernel.findings("gpu")) == 1
    kernel.run("del Dense; import tensorflow as tf")
    (finding,) = kernel.findings("gpu")
    assert "nearly all of the 16 GB on GPU 0" in finding["message"]
    assert "still early enough" in finding["message"]

    # Listing a GPU that TensorFlow has no driver for lets its real setters run, up to its start.
    kernel.run("""
        from tensorflow.python.eager import context
        state, device = context.context(), context.PhysicalDevice("/physical_device:GPU:0", "GPU")
        assert not state._initialized
        tf.config.list_physical_devices()
        state._physical_devices.append(device); state._visible_device_list.append(device)
    """)
    for code in snippets(finding):
        kernel.run("state._memory_growth_map[device] = None")
        assert len(kernel.findings("gpu")) == 1
        kernel.run(code)
        assert kernel.findings("gpu") == []
    assert kernel.eval("tf.config.get_logical_device_configuration(device)[0].memory_limit") == 7630
