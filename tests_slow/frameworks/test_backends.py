"""Keras on JAX and torch, and tf_keras."""

import re

import pytest

from tests.support.kernel import MB
from tests.training.helpers import BUILD, raised, snippet
from tests.training.test_runs import runs


@pytest.mark.parametrize(("backend", "copies"), [("jax", 3), ("torch", 2)])
def test_other_backends(start_kernel, backend, copies):
    kernel = start_kernel(env={"KERAS_BACKEND": backend})
    first = kernel.run(f"""%memwatch on{BUILD}
model = build()
model.fit(few, few_y, epochs=6, validation_split=0.25, verbose=0)
model.evaluate(few, few_y, verbose=0)
model.predict(few, verbose=0);
    """)
    assert runs(kernel) == [("fit", [0, 1, 2, 3, 4, 5]), ("evaluate", [0]), ("predict", [0])]
    assert raised(kernel, first) == []

    kernel.run("X, y = np.random.default_rng(0).normal(size=(50_000, 500)), np.ones(50_000, 'float32')")
    fit = kernel.run("model.fit(X, y, batch_size=1000, epochs=2, verbose=0);")
    (finding,) = raised(kernel, fit)
    assert finding["kind"] == "fit-copy"
    assert 100 * MB <= finding["_view"]["gain"] <= copies * 101 * MB
    kernel.run(snippet(finding, "batches"))
    ram = kernel.last_cell()["ram"]
    assert ram["peak"] - ram["start"] < 60 * MB

    kernel.run("""
        def trained(*data, shuffle=False, **options):
            keras.utils.set_random_seed(0)
            net = build()
            net.fit(*data, epochs=2, shuffle=shuffle, verbose=0, **options)
            return net.get_weights()
        pairs = zip(trained(X[:250], y[:250], batch_size=32), trained(batches(X[:250], y[:250])))
    """)
    assert kernel.eval("all(np.array_equal(a, b) for a, b in pairs)")
    if backend == "jax":
        kernel.run("""
            in_its_order = trained(batches(X[:250], y[:250], shuffle="keras"))
            pairs = zip(trained(X[:250], y[:250], shuffle=True), in_its_order)
        """)
        assert kernel.eval("all(np.array_equal(a, b) for a, b in pairs)")


def test_tf_keras(start_kernel):
    kernel = start_kernel()
    kernel.run(f"""%memwatch on{BUILD.replace("np, keras", "np, tf_keras as keras")}
model = build(optimizer="adam")
model.fit(few, few_y, epochs=2, validation_split=0.25, verbose=0)
model.evaluate(few, few_y, verbose=0)
model.predict(few, verbose=0);
    """)
    assert runs(kernel) == [("fit", [0, 1]), ("evaluate", [0]), ("predict", [0])]

    kernel.run("X, y = np.ones((50_000, 500)), np.ones(50_000, 'float32')")
    (finding,) = raised(kernel, kernel.run("model.fit(X, y, batch_size=1000, verbose=0);"))
    assert "Sequence" in finding["remedies"][0]["text"]

    failure = kernel.run(
        """
        def fail(*_):
            raise MemoryError
        model.fit(few, few_y, verbose=0, callbacks=[each_epoch(fail)])
        """,
        check=False,
    )
    assert re.search(r"16.1 kB of weights, 16.1 kB of gradients and 32.1 kB of optimizer", failure.text)
