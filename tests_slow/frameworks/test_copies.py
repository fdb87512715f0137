"""fit copies its arrays: we say so before or after, and the call that we offer avoids it."""

import pytest

from jupyter_memwatch.training.calls import Array, describe_arrays
from tests.support.kernel import MB, wait_until
from tests.training.helpers import (
    advice_text,
    extra_peak,
    keras_kernel,
    leave_room,
    published,
    raised,
    snippet,
    snippets,
    tidied,
)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    # Without TensorFlow's pool, one test's copies aren't there for the next to reuse.
    with keras_kernel(tmp_path_factory.mktemp("copies"), TF_ONEDNN_USE_SYSTEM_ALLOCATOR="true") as kernel:
        yield kernel


@pytest.fixture
def tf(shared):
    with tidied(shared):
        yield shared


def data(dtype="float64", rows=100_000):
    return f"X, y = np.ones(({rows}, 500), {dtype!r}), np.ones({rows}, 'float32')"


@pytest.mark.parametrize(
    ("dtype", "extra"), [("float64", 600 * MB), ("float32", 400 * MB), ("uint8", 100 * MB)]
)
def test_the_figure_agrees_with_the_system(tf, dtype, extra):
    fit = "model.fit(X, y, batch_size=512, verbose=0);"
    tf.run(data(dtype))
    leave_room(tf, 1500 * MB)
    measured = extra_peak(tf, fit)
    result = tf.run(fit)
    (finding,) = raised(tf, result)
    assert (finding["kind"], finding["names"], finding["_view"]["urgent"]) == ("fit-copy", ["X"], False)
    assert f"of {dtype}" in finding["message"]
    assert finding["_view"]["gain"] == pytest.approx(measured, abs=30 * MB)
    assert measured == pytest.approx(extra, abs=30 * MB)
    assert result.text == ""


def test_the_offered_call_takes_under_40_mb_and_clears_the_finding(tf):
    tf.run(data())
    result = tf.run("history = model.fit(X, y, 512, epochs=2, verbose=0)")
    (finding,) = raised(tf, result)
    code = snippet(finding, "batches")
    assert code.endswith(
        'history = model.fit(batches(X, y, batch_size=512, shuffle="keras"), '
        "epochs=2, verbose=0, shuffle=False)"
    )
    assert extra_peak(tf, code) < 40 * MB
    assert raised(tf, tf.run(code)) == []
    assert tf.findings("fit-copy") == []


def test_the_offered_conversion_runs_and_clears_the_finding(tf):
    tf.run(data(rows=30_000))
    result = tf.run("model.fit(X, y, batch_size=512, verbose=0);")
    tf.run(snippet(raised(tf, result)[0], "float32"))
    assert tf.eval("X.dtype.name") == "float32"
    assert raised(tf, result) == []


def test_the_warning_comes_before_the_copy(tf):
    go = tf.folder / "go"
    tf.run(f"""
        {data(rows=50_000)}
        class Slow(np.ndarray):
            def astype(self, *args, **kwargs):  # the first of the copies
                while not os.path.exists({str(go)!r}):
                    time.sleep(0.02)
                return np.asarray(self).astype(*args, **kwargs)
        X = X.view(Slow)
    """)
    leave_room(tf, 200 * MB)
    before = tf.rss()
    request = tf.send("model.fit(X, y, batch_size=512, validation_split=0.2, verbose=0);")
    (finding,) = wait_until(lambda: published(tf, "fit-copy"))
    grown = tf.rss() - before
    go.touch()
    result = tf.wait(request)
    assert grown < 20 * MB
    assert finding["_view"]["urgent"]
    assert "about to copy X (200 MB of float64). That takes about 300 MB more" in finding["message"]
    assert finding["message"] in result.stderr
    assert snippet(finding, "batches") in result.stderr
    assert not any(finding["_view"]["urgent"] for finding in tf.findings("fit-copy"))


@pytest.mark.parametrize(
    "cell",
    [
        f"{data(rows=2_000)}\nmodel.fit(X, y, verbose=0);",
        f"{data(rows=5_000)}\nmodel.fit(X, y, batch_size=512, verbose=0);",  # 30 MB, with GB to spare
        f"{data(rows=30_000)}\nnp.ones(70_000_000)\nmodel.fit(X, y, batch_size=512, verbose=0);",
    ],
    ids=["small", "small beside what is free", "the peak came earlier"],
)
def test_a_copy_that_does_not_matter_gets_no_finding(tf, cell):
    result = tf.run(cell)
    assert (raised(tf, result), result.text) == ([], "")


def test_sample_weights_get_words_rather_than_wrong_code(tf):
    tf.run(data("float32", rows=50_000))
    (finding,) = raised(tf, tf.run("model.fit(X, y, 512, sample_weight=y, verbose=0);"))
    assert snippets(finding) == []
    assert "sample weights" in advice_text(finding)


def test_from_tensor_slices_is_a_copy_too(tf):
    tf.run(f"import tensorflow as tf\n{data(rows=60_000)}")
    result = tf.run("ds = tf.data.Dataset.from_tensor_slices((X, y)).shuffle(1000).batch(512).prefetch(2)")
    (finding,) = raised(tf, result)
    assert (finding["kind"], finding["names"]) == ("fit-copy", ["ds"])
    assert "240 MB" in finding["message"]
    tf.run(snippet(finding, "batches") + "\nmodel.fit(ds, verbose=0);")
    assert raised(tf, result) == []


def test_a_pipeline_over_several_lines_gets_one_finding_and_no_code_that_would_break_it(tf):
    tf.run(f"import tensorflow as tf\n{data(rows=40_000)}")
    result = tf.run("rows = tf.data.Dataset.from_tensor_slices(X)\nrows = rows.take(9)\nds = rows.batch(512)")
    (finding,) = raised(tf, result)
    assert (finding["origin"]["line"], snippets(finding), result.text) == (1, [], "")


def test_from_tensor_slices_is_warned_of_and_its_traceback_is_untouched(tf):
    tf.run(f"import sys, traceback, tensorflow as tf\n{data(rows=30_000)}")
    measured = extra_peak(tf, "tf.data.Dataset.from_tensor_slices(X);")
    leave_room(tf, 100 * MB)
    text = tf.run("ds = tf.data.Dataset.from_tensor_slices((X, y[1:])).batch(512)", check=False).stderr
    assert "from_tensor_slices is about to copy X (120 MB of float64). That takes about 240 MB more" in text
    assert measured == pytest.approx(240 * MB, abs=30 * MB)
    assert "ds = batches(X, y[1:], batch_size=512)" in text
    files = tf.eval("[frame.filename for frame in traceback.extract_tb(sys.last_traceback)]")
    assert any("from_tensor_slices_op" in name for name in files)
    assert not any("jupyter_memwatch" in name for name in files)


def test_batches_trains_to_the_same_weights_as_the_arrays(tf):
    tf.run("""
        from jupyter_memwatch import batches
        rng = np.random.default_rng(0)
        X, y = rng.normal(size=(1000, 500)), rng.normal(size=1000)
        def trained(*data, **options):
            keras.utils.set_random_seed(0)
            net = build()
            net.fit(*data, epochs=2, shuffle=False, verbose=0, **options)
            return np.concatenate([weights.ravel() for weights in net.get_weights()])
        net = build()
        plain = trained(X, y, batch_size=64)
        shuffled = [trained(batches(X, y, batch_size=64, shuffle=True, seed=seed)) for seed in (1, 1, 2)]
    """)
    assert tf.eval("np.array_equal(plain, trained(batches(X, y, batch_size=64)))")
    assert tf.eval("[np.array_equal(shuffled[0], other) for other in shuffled[1:]]") == [True, False]
    assert tf.eval("np.allclose(net.predict(batches(X), verbose=0), net.predict(X, verbose=0))")
    assert tf.eval("isinstance(batches(X), keras.utils.PyDataset)")


def test_batches_draws_a_new_order_in_each_epoch_of_a_fit(tf):
    tf.run("""
        from jupyter_memwatch import batches
        seen, marks = [], []
        def load(path):
            seen.append(path)
            return few[0]
        mark = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: marks.append(len(seen)))
        data = batches([f"{i}.png" for i in range(64)], few_y, batch_size=8, shuffle=True, seed=0, load=load)
        model.fit(data, epochs=3, verbose=0, shuffle=False, callbacks=[mark]);
    """)
    epochs = tf.eval("[seen[start : start + 64] for start in marks]")
    assert len({tuple(epoch) for epoch in epochs}) == 3


def test_an_unreadable_file_is_named_in_the_error_from_fit(tf):
    tf.run("""
        from jupyter_memwatch import batches
        for i in range(8):
            np.save(f"{i}.npy", few[0])
        open("6.npy", "w").close()
    """)
    result = tf.run(
        "model.fit(batches([f'{i}.npy' for i in range(8)], few_y[:8], batch_size=2, load=np.load))",
        check=False,
    )
    assert "Could not load '6.npy'" in result.reply["evalue"]


def test_the_size_is_that_of_the_array_that_is_named():
    x, y = (Array(name, "float32", 1, size, size, False) for name, size in (("X", 397 * MB), ("y", 9 * MB)))
    for arrays in ((x, y), (x, x)):
        assert describe_arrays(arrays) == "X (397 MB of float32)"
