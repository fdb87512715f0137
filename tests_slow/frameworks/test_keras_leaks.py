"""Leaks are flagged with their rate and their variable; pools, warm-up and loading are not."""

import re

import pytest

from tests.support.kernel import MB, wait_until
from tests.training.helpers import advice_text, keras_kernel, leave_room, published, raised, snippet, tidied


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    setup = "import tensorflow as tf; tf.get_logger().setLevel('ERROR')"
    with keras_kernel(tmp_path_factory.mktemp("growth"), setup=setup) as kernel:
        assert kernel.findings() == []  # importing TensorFlow and warming it up is nothing
        yield kernel


@pytest.fixture
def tf(shared):
    with tidied(shared):
        yield shared


def rate(finding, unit):
    return float(re.search(rf"by ([\d.]+) MB {unit}", finding["message"])[1]) * MB


def test_a_leak_of_30_mb_an_epoch_is_flagged_by_the_fifth(tf):
    waiting, go = tf.folder / "waiting", tf.folder / "go"
    tf.run(f"""
        X, y = np.ones((20_000, 500), "float32"), np.ones(20_000, "float32")
        kept = []
        class Leak(keras.callbacks.Callback):
            def on_epoch_begin(self, epoch, logs):
                while epoch == 5 and not os.path.exists({str(go)!r}):
                    open({str(waiting)!r}, "w").close()
                    time.sleep(0.02)
            def on_epoch_end(self, epoch, logs):
                kept.append(np.ones(3_750_000))
    """)
    leave_room(tf, 900 * MB)
    request = tf.send("model.fit(X, y, batch_size=512, epochs=7, verbose=0, callbacks=[Leak()]);")
    wait_until(waiting.exists, 100)
    live, memory = published(tf, "growth"), tf.process.memory_info()
    go.touch()
    result = tf.wait(request)

    (finding,) = live
    assert finding["_view"]["urgent"]
    assert rate(finding, "an epoch") == pytest.approx(30 * MB, rel=0.2)
    left = int(tf.eval("os.environ['MEM_LIMIT']")) - (memory.rss - memory.shared)
    epochs = re.search(r"lasts about \d+ (s|min), or (\d+) more epochs", finding["message"])[2]
    assert int(epochs) == pytest.approx(left / (30 * MB), rel=0.3)

    (after,) = raised(tf, result, "growth")
    assert (after["names"], after["_view"]["urgent"]) == (["kept"], False)
    assert "kept grew by 210 MB" in after["message"]
    assert "guard" in tf.run(snippet(finding, "guard")).text
    tf.run("%memwatch guard off")
    assert tf.click(after["fixes"][0])["message"].startswith("Deleted kept")
    assert raised(tf, result, "growth") == []


def test_a_leak_over_repeated_fits(tf):
    result = tf.run("""
        results = {}
        for fold in range(7):
            model.fit(few, few_y, epochs=2, verbose=0)
            results[fold] = np.ones(5_000_000)
    """)
    (finding,) = raised(tf, result)
    assert rate(finding, "a fit call") == pytest.approx(40 * MB, rel=0.2)
    assert (finding["names"], finding["origin"]["line"]) == (["results"], 2)


def test_a_leak_that_no_variable_shows_stays_until_a_healthy_fit(tf):
    result = tf.run("""
        import ctypes
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        blocks = []
        def leak(*_):
            blocks.append(libc.malloc(40_000_000))
            ctypes.memset(blocks[-1], 1, 40_000_000)
        shuffled = tf.data.Dataset.from_tensors((few, few_y)).shuffle(1000).prefetch(1)
        model.fit(shuffled, epochs=6, shuffle=False, verbose=0, callbacks=[each_epoch(leak)]);
    """)
    (finding,) = raised(tf, result)
    assert finding["names"] == []
    assert "No variable" in finding["message"]
    assert "shuffle buffer of shuffled, which takes up to 128 MB" in advice_text(finding)
    tf.run("model.fit(few, few_y, epochs=6, verbose=0);")
    assert raised(tf, result) == []
    tf.run("for block in blocks: libc.free(ctypes.c_void_p(block))")


def test_gathering_predictions_is_no_leak(tf):
    result = tf.run("""
        outputs = []
        for i in range(6):
            outputs.append(np.tile(model.predict(few, verbose=0), 150_000))
    """)
    assert raised(tf, result) == []


def test_models_piling_up(tf):
    result = tf.run("""
        gc.collect(); gc.disable()  # else whether the collector happens to run decides the count
        for trial in range(5):
            build(6000, "adam").fit(few, few_y, verbose=0)
    """)
    (finding,) = raised(tf, result)
    assert "4 earlier ones are still in memory, with 145 MB" in finding["message"]
    tf.run(snippet(finding, "gc.collect") + "\ngc.enable()")
    assert raised(tf, result) == []
