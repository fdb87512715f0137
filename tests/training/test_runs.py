"""Keras's fit, evaluate and predict are seen, and seeing them changes nothing."""

import pytest

from tests.support.kernel import MB, wait_until
from tests.support.nvml import GB, NvmlDouble, gpu
from tests.training.helpers import keras_kernel, raised, tidied


@pytest.fixture(scope="module")
def gpus(tmp_path_factory):
    return NvmlDouble(tmp_path_factory.mktemp("gpus"), gpu(used=GB), f"proc GPU-a self {GB}")


@pytest.fixture(scope="module")
def shared(tmp_path_factory, gpus):
    with keras_kernel(tmp_path_factory.mktemp("runs"), **gpus.env) as kernel:
        yield kernel


@pytest.fixture
def tf(shared):
    with tidied(shared):
        yield shared


def runs(kernel):
    return [(run["kind"], [epoch["epoch"] for epoch in run["epochs"]]) for run in kernel.last_cell()["runs"]]


def test_each_call_is_a_run_and_validation_is_part_of_its_epoch(tf):
    tf.run("""
        model.fit(few, few_y, initial_epoch=2, epochs=5, validation_split=0.25, verbose=0)
        model.evaluate(few, few_y, verbose=0)
        model.predict(few, verbose=0);
    """)
    assert runs(tf) == [("fit", [2, 3, 4]), ("evaluate", [0]), ("predict", [0])]


def test_a_spike_belongs_to_its_epoch_in_ram_and_vram(tf, gpus):
    high, low = (gpus.code(gpu(used=size), f"proc GPU-a {tf.pid} {size}") for size in (5 * GB, GB))
    tf.run(f"""
        def spike(epoch, logs):
            time.sleep(0.4)
            if epoch == 1:
                np.ones(25_000_000)
                {high}
                time.sleep(1.2)
        hook = each_epoch(spike)
        model.fit(few, few_y, epochs=3, verbose=0, callbacks=[hook])
        {low}
    """)
    epochs = tf.last_cell()["runs"][0]["epochs"]
    rises = [epoch["ram"]["peak"] - epoch["ram"]["start"] for epoch in epochs]
    assert rises == pytest.approx([0, 200 * MB, 0], abs=20 * MB)
    assert [epoch["vram"]["GPU-a"]["device"]["peak"] for epoch in epochs] == [GB, 5 * GB, 5 * GB]


def test_vram_that_rises_each_epoch_is_growth(tf, gpus):
    steps = [gpus.code(gpu(used=size * GB), f"proc GPU-a {tf.pid} {size * GB}") for size in range(2, 9)]
    result = tf.run(f"""
        steps = {steps!r}
        def allocate(epoch, logs):
            exec(steps[epoch])
            time.sleep(0.7)
        model.fit(few, few_y, epochs=7, verbose=0, callbacks=[each_epoch(allocate)]);
    """)
    (finding,) = raised(tf, result, "growth")
    gpus.set(gpu(used=GB), f"proc GPU-a self {GB}")
    assert finding["message"].startswith("VRAM on GPU 0 rose by 1 GB an epoch")


def test_a_predict_inside_a_callback_is_part_of_the_fit(tf):
    tf.run("""
        safe = each_epoch(lambda *_: model.predict(few, verbose=0))
        model.fit(few, few_y, epochs=2, verbose=0, callbacks=[safe]);
    """)
    assert runs(tf) == [("fit", [0, 1])]


def test_a_fit_on_another_thread_is_seen(tf):
    tf.run("""
        import threading
        thread = threading.Thread(target=lambda: model.fit(few, few_y, epochs=2, verbose=0))
        thread.start(); thread.join()
    """)
    assert runs(tf) == [("fit", [0, 1])]


def test_a_failed_fit_that_is_caught_does_not_swallow_the_next(tf):
    tf.run("""
        fail = each_epoch(lambda epoch, logs: 1 / (1 - epoch))
        try:
            model.fit(few, few_y, epochs=4, verbose=0, callbacks=[fail])
        except ZeroDivisionError:
            model.predict(few, verbose=0)
    """)
    assert runs(tf) == [("fit", [0, 1]), ("predict", [0])]


def test_an_interrupted_fit_closes_cleanly(tf):
    mark = tf.folder / "second-epoch"
    request = tf.send(f"""
        def linger(epoch, logs):
            if epoch == 1:
                open({str(mark)!r}, "w").close()
                time.sleep(100)
        model.fit(few, few_y, epochs=9, verbose=0, callbacks=[each_epoch(linger)])
    """)
    wait_until(mark.exists)
    tf.interrupt()
    assert tf.wait(request).error == "KeyboardInterrupt"
    assert (tf.last_cell()["status"], runs(tf)) == ("interrupted", [("fit", [0, 1])])
    tf.run("model.fit(few, few_y, verbose=0);")
    assert runs(tf) == [("fit", [0])]


@pytest.mark.parametrize(
    "call",
    [
        "keras.Sequential([keras.layers.Dense(1)]).fit(few, few_y)",  # fails in one tapped method
        "model.fit(few, few_y, verbose=0, callbacks=[Fussy()])",  # and in the other
        "model.fit(few, few_y[:9], verbose=0)",
    ],
)
def test_tracebacks_have_no_frame_of_ours(tf, call):
    tf.run("""
        import sys, traceback
        class Fussy(keras.callbacks.Callback):
            def set_params(self, params):
                raise RuntimeError("no")
    """)
    assert tf.run(call, check=False).error in ("ValueError", "RuntimeError")
    files = tf.eval("[frame.filename for frame in traceback.extract_tb(sys.last_traceback)]")
    assert len(files) > 1
    assert not [name for name in files if "jupyter_memwatch" in name]


def test_results_output_and_the_users_callbacks_are_untouched(tf):
    fit = """
        keras.utils.set_random_seed(0)
        mine = [keras.callbacks.TerminateOnNaN()]
        history = build().fit(few, few_y, epochs=2, verbose=0, callbacks=mine)
        print(history.history, history.params, len(mine), len(keras.callbacks.CallbackList(mine).callbacks))
    """
    watched = tf.run(fit).text
    tf.run("%memwatch off")
    unwatched = tf.run(fit).text
    tf.run("%memwatch on")
    assert watched == unwatched


def test_off_removes_every_hook_and_on_finds_keras_already_imported(tf):
    hooks = """[
        type(vars(keras.callbacks.CallbackList)["set_params"]).__name__,
        type(vars(keras.src.trainers.trainer.BaseTrainer)["_assert_compile_called"]).__name__,
        sum("memwatch" in type(finder).__module__ for finder in __import__("sys").meta_path),
    ]"""
    assert tf.eval(hooks) == ["_MethodHook", "_MethodHook", 1]
    tf.run("%memwatch off")
    assert tf.eval(hooks) == ["function", "function", 0]
    tf.run("%memwatch on\nmodel.fit(few, few_y, verbose=0);")
    assert runs(tf) == [("fit", [0])]


def test_neither_the_model_nor_its_data_is_kept(tf):
    tf.run("""
        net, data = build(), np.ones((10_000, 500))
        net.fit(data, np.ones(10_000), batch_size=1000, verbose=0)
        alive = weakref.ref(net), weakref.ref(data)
    """)
    assert tf.eval("weakref.getweakrefcount(data)") == 1
    tf.run("del net, data\ngc.collect(); gc.collect();")
    assert tf.eval("[ref() is None for ref in alive]") == [True, True]


def test_a_fault_of_ours_does_not_fail_the_fit(tf):
    tf.run("""
        from unittest import mock
        advisor = get_ipython()._memwatch_session.advisor
        with mock.patch.object(advisor, "progress", side_effect=OSError) as broken:
            history = model.fit(few, few_y, epochs=2, verbose=0)
    """)
    events = tf.eval("[type(call.args[0]).__name__ for call in broken.call_args_list]")
    # Keras slices an array of indices, which is announced if tf.data's hook is in place by then.
    ours = [event for event in events if event not in ("Tick", "SlicingBegins")]
    assert ours == ["CallBegins", "RunBegins", "EpochEnds", "EpochEnds", "RunEnds"]
    assert tf.eval("len(history.epoch)") == 2
