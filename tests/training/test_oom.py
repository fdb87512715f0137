"""The card under a real traceback, with every remedy that it offers run for real."""

import pytest

from tests.support.kernel import MB
from tests.support.nvml import GB, NvmlDouble, gpu
from tests.training.helpers import advice_text, keras_kernel, raised, snippet, snippets, tidied

pytestmark = pytest.mark.thorough

# So that a request fails on any machine, and without taking its memory.
CAP = """
import psutil, resource
def cap(room):
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + room if room else -1, -1))
"""


def card(kernel, code):
    result = kernel.run(code, check=False)
    assert result.displays, result.reply
    (finding,) = raised(kernel, result, "oom")
    assert finding["message"].partition("raise ")[0] in result.displays[-1]["text/plain"]
    kinds = [message["msg_type"] for message in result.messages]
    assert kinds.index("error") < len(kinds) - 1 - kinds[::-1].index("display_data")
    return finding


@pytest.fixture
def capped(watched):
    watched.run(CAP)
    return watched


def test_a_request_far_beyond_the_machine_says_so(capped):
    capped.run("""
        import pandas as pd, pyarrow as pa, torch
        left = pd.DataFrame({"k": np.zeros(200_000, "int64")})
        cap(4 * 10**9)
    """)
    for code, size, hint in [
        ("np.empty((2**40, 2**40))", "more than any machine has", "Check the sizes"),
        ("pa.allocate_buffer(10**12)", "1 TB", "Check the sizes"),
        ("torch.empty(500_000, 500_000)", "1 TB", "Check the sizes"),
    ]:
        finding = card(capped, code)
        assert size in finding["message"]
        assert "freeing memory won't help" in finding["message"]
        assert hint in advice_text(finding)
        assert snippets(finding) == []
    pairs = card(capped, "np.zeros(200_000) - np.zeros((200_000, 1))")
    assert "320 GB for float64 (200000, 200000)" in pairs["message"]
    capped.run(snippet(pairs, ".ravel()"))
    merged = card(capped, "left.merge(left, on='k')")
    assert "Both sides repeat the merge key" in merged["message"]
    assert "drop_duplicates" in snippets(merged)[0]
    assert "gives no size" in card(capped, "bytearray(10**12)")["message"]


@pytest.mark.parametrize("command", ["float32 X", "spill X", "free"])
def test_a_near_miss_names_what_holds_the_rest(capped, command):
    capped.run(
        "X = np.ones(25_000_000)\ndef work():\n    scratch = np.ones(10_000_000)\n    np.ones(50_000_000)"
    )
    capped.run("cap(150 * 10**6)")
    assert "X" not in "".join(snippets(card(capped, "work()")))  # all of it would not be enough
    capped.run("cap(None)\n%memwatch free\ncap(460 * 10**6)")
    finding = card(capped, "pass\nwork()")
    assert finding["message"].startswith("Out of RAM: it asked for 400 MB for float64 (50000000,), with ")
    assert "X (200 MB)" in finding["message"]
    assert (finding["names"][0], finding["origin"]["source"]) == ("X", "np.ones(50_000_000)")
    capped.run("cap(None)")
    before = capped.rss()
    capped.run(snippet(finding, f"%memwatch {command}"))
    assert before - capped.rss() > 70 * MB


def test_the_traceback_and_the_debugger_are_as_without_us(kernel):
    kernel.run("import sys\ndef fail(local):\n    raise MemoryError")
    state = "[repr(sys.last_value), sys.last_traceback.tb_next.tb_next.tb_frame.f_locals]"
    plain = kernel.run("fail(7)", check=False)
    before = kernel.eval(state)
    kernel.run("%memwatch on")
    watched = kernel.run("fail(7)", check=False)
    assert "Out of RAM" in watched.text
    assert [
        line.replace("In[4]", "In[2]").replace("In[3]", "In[2]") for line in watched.reply["traceback"]
    ] == plain.reply["traceback"]
    assert kernel.eval(state) == before == ["MemoryError()", {"local": 7}]


def test_no_code_of_the_error_runs_and_it_is_not_kept(watched):
    watched.run("""
        import gc, sys, weakref
        callers = []
        def note():
            callers.append(sys._getframe(2).f_code.co_filename)
        class Nosy(RuntimeError):
            def __str__(self):
                note()
                return "hello"
            def __bool__(self):
                note()
                return True
            def __getattribute__(self, name):
                note()
                return super().__getattribute__(name)
    """)
    assert "VRAM" in card(watched, "raise Nosy('CUDA error: out of memory')")["message"]
    assert watched.eval("[name for name in callers if 'jupyter_memwatch' in name]") == []
    watched.run("error = weakref.ref(sys.last_value)")
    watched.run("%memwatch free")
    assert watched.eval("error() is None")


def test_only_memory_errors_get_a_card_and_it_clears_when_the_cell_passes(watched):
    for code in (
        "1 / 0",
        "assert False, 'CUDA out of memory'",
        "try:\n    raise MemoryError\nexcept MemoryError:\n    1 / 0",
    ):
        assert watched.run(code, check=False).displays == []
    watched.run("raise ValueError('wrapped') from MemoryError()", check=False, cell_id="c")
    watched.run("pass")
    assert len(watched.findings("oom")) == 1
    watched.run("pass", cell_id="c")
    assert watched.findings("oom") == []


def test_a_leak_that_ends_in_an_error_is_its_cause(capped):
    capped.run("import time\ndef step_once():\n    np.empty(60_000_000)\n    time.sleep(0.1)\ncap(9 * 10**8)")
    finding = card(
        capped, "kept = []\nfor step in range(999):\n    kept.append(np.ones(1_000_000))\n    step_once()"
    )
    assert "kept grew by" in finding["message"]
    assert advice_text(finding).startswith("Keep less in kept")


def test_torchs_fragmented_cache_and_shared_memory(watched):
    message = (
        "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 16.00 GiB of which "
        "1.00 GiB is free. Of the allocated memory 5.00 GiB is reserved by PyTorch but unallocated."
    )
    finding = card(watched, f"raise RuntimeError({message!r})")
    assert finding["message"].startswith(
        "Out of VRAM on GPU 0: it asked for 2.15 GB, with 1.07 GB of 17.2 GB free."
    )
    for code in snippets(finding):
        watched.run(code)
    assert watched.eval("os.environ['PYTORCH_CUDA_ALLOC_CONF']") == "expandable_segments:True"
    finding = card(
        watched,
        "raise RuntimeError('DataLoader worker (pid 1) is killed. Workers are out of shared memory.')",
    )
    assert "--shm-size" in advice_text(finding)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Two cards as the driver sees them, and two CPUs that stand in for them in TensorFlow."""
    folder = tmp_path_factory.mktemp("oom")
    gpus = NvmlDouble(folder, gpu(used=15 * GB), f"proc GPU-a self {15 * GB}", gpu("GPU-b"))
    setup = f"""{CAP}
import tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
def failing(message, error=tf.errors.ResourceExhaustedError):
    def fail(batch, logs=None):
        if not failed:
            failed.append(True)
            raise error(None, None, message)
    failed = []
    return keras.callbacks.LambdaCallback(on_train_batch_begin=fail)
"""
    # oneDNN's allocator waits ten seconds before it gives up.
    with keras_kernel(folder, setup=setup, TF_ENABLE_ONEDNN_OPTS="0", **gpus.env) as kernel:
        yield kernel


@pytest.fixture
def tf(shared):
    with tidied(shared):
        yield shared
        shared.run("cap(None); keras.mixed_precision.set_global_policy('float32')")


def test_double_on_the_cpu_is_ram(tf):
    tf.run("cap(10**9)")
    finding = card(tf, "tf.random.uniform((20_000, 10_000), dtype='float64')")
    assert finding["message"].startswith("Out of RAM: it asked for 1.6 GB")
    assert "a bigger GPU won't help" in finding["message"]
    assert advice_text(finding).startswith("As float32 it would take 800 MB")


@pytest.mark.parametrize(
    "call", ["fit(X, y, batch_size=512, verbose=0)", "predict(X, batch_size=512, verbose=0)"]
)
def test_the_copy_fails_whatever_the_batch_size_and_batches_gets_through(tf, call):
    tf.run("X, y = np.ones((100_000, 500)), np.ones(100_000, 'float32')\ncap(150 * 10**6)")
    finding = card(tf, f"model.{call}")
    assert "copying all of X (400 MB of float64), so a smaller batch size won't help" in finding["message"]
    tf.run("cap(None)")  # TensorFlow's threads need address space, which this limit counts
    tf.run(snippets(finding)[0])
    ram = tf.last_cell()["ram"]
    assert ram["peak"] - ram["start"] < 150 * MB


def test_from_tensor_slices_that_fails_is_a_whole_copy_too(tf):
    tf.run("X = np.ones((50_000, 500))\ncap(100 * 10**6)")
    finding = card(tf, "tf.data.Dataset.from_tensor_slices(X)")
    assert "copying a whole array" in finding["message"]
    assert "batches(x, y)" in finding["remedies"][0]["text"]


def test_dst_tensor_means_the_whole_array_went_to_the_gpu(tf):
    message = (
        "Failed copying input tensor from /device:CPU:0 to /device:GPU:0: Dst tensor is not initialized."
    )
    tf.run(f"stop = failing({message!r}, tf.errors.InternalError)")
    finding = card(tf, "model.fit(few, few_y, verbose=0, callbacks=[stop])")
    assert finding["message"].startswith("Out of VRAM on GPU 0.")
    assert "sending all of few (128 kB of float32) to the GPU" in finding["message"]
    tf.run(snippet(finding, "batches(few, few_y"))
    assert tf.findings("oom") == []
