"""One fatal call in each library, under the guard and MEM_LIMIT."""

import pytest

from tests.recorder.helpers import guard_with_room
from tests.support.kernel import MB

LIBRARIES = """
    import numpy as np, pandas as pd, polars as pl, pyarrow as pa, scipy.sparse, sklearn.metrics, torch, keras
    import tensorflow as tf
    earlier = np.arange(1000)
    model = keras.Sequential([keras.Input((500,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
"""
FATAL_CALLS = {
    "numpy": "np.ones(300_000_000)",
    "pandas": "keys = pd.DataFrame({'key': np.zeros(18_000, int)})\nkeys.merge(keys)",
    "scipy": "scipy.sparse.eye(18_000, format='csr').toarray() + 1",
    "scikit-learn": "sklearn.metrics.pairwise_distances(np.ones((18_000, 2)))",
    "pyarrow": "pa.repeat(1.0, 300_000_000)",
    "polars": "pl.int_range(200_000_000, eager=True)",
    "torch": "torch.ones(600_000_000)",
    "tensorflow": "tf.ones((600_000_000,))",
    "fit's copy": "X = np.ones((300_000, 500), 'float32')\nmodel.fit(X, X[:, 0], verbose=0)",
}


# These reserve, or ask for zeros, and so are not refused. What passes the guard by a tenth goes to disk.
WRITTEN_FIRST = ("pyarrow", "polars", "scipy")


@pytest.fixture(scope="module")
def kernel(start_shared_kernel):
    return start_shared_kernel(LIBRARIES, env={"MEM_LIMIT": str(2500 * MB)})


@pytest.mark.parametrize("library", FATAL_CALLS)
def test_a_call_that_cant_fit_fails_and_the_kernel_lives(kernel, library):
    guard_with_room(kernel, 900 * MB)
    before = kernel.rss()
    result = kernel.run(FATAL_CALLS[library], check=False)
    is_refused = library not in WRITTEN_FIRST
    assert result.error
    assert (result.error != "KeyboardInterrupt") == is_refused
    assert ("guard refused" if is_refused else "guard interrupted") in result.text, result.reply["evalue"]
    assert "%memwatch overflow" in result.text
    assert kernel.findings("oom" if is_refused else "guard")
    assert kernel.last_cell()["ram"]["peak"] < before + (900 if is_refused else 1200) * MB
    assert kernel.eval("int(earlier.sum())") == 499500
    kernel.run("X = None\n%memwatch free")
