"""The call that we offer in place of a fit that copies, for each way of writing that fit."""

import pytest

from tests.support.kernel import MB
from tests.training.helpers import leave_room
from tests_slow.frameworks.test_copies import data, shared, tf

__all__ = ["shared", "tf"]


@pytest.mark.parametrize(
    ("setup", "call", "expected"),
    [
        ("", "model.fit(X, y, batch_size=500, validation_split=0.2, verbose=0)", "X[n_fit:], y[n_fit:]"),
        ("", "model.fit(x=X, y=y, validation_data=(few, few_y), batch_size=500)", "=batches(few, few_y,"),
        ("pair = few, few_y", "model.fit(X, y, 500, validation_data=pair, shuffle=False)", "batches(*pair"),
        ("", "model.evaluate(X, y, batch_size=500)", "model.evaluate(batches(X, y, batch_size=500))"),
        (
            "import pandas as pd; X = pd.DataFrame(X)",
            "model.fit(X, y, 500, validation_split=0.1)",
            "X[:n_fit]",
        ),
        ("def train(net, a, b):\n    net.fit(a, b, 500)", "train(model, X, y)", "net.fit(batches(a, b,"),
        (
            "",
            "%time model.fit(X, y, batch_size=500)",
            'model.fit(batches(X, y, batch_size=500, shuffle="keras"), shuffle=False)',
        ),
        (
            (
                "ins = [keras.Input((500,)), keras.Input(())]\n"
                "two = keras.Model(ins, keras.layers.Dense(1)(ins[0]) * ins[1][:, None])\n"
                "two.compile('sgd', 'mse'); both = [X, y]"
            ),
            "two.fit(both, y, batch_size=500)",
            "batches(tuple(both), y,",
        ),
    ],
    ids=["split", "keywords", "pair", "evaluate", "frame", "function", "no source", "two inputs"],
)
def test_the_offered_call_is_the_users_own_and_runs(tf, setup, call, expected):
    tf.run(f"{data(rows=10_000)}\n{setup}")
    leave_room(tf, 1 * MB)
    text = tf.run(call).stderr
    code = text[text.index("from jupyter_memwatch") :]
    assert expected in code
    tf.run("net, a, b = model, X, y")
    assert "memwatch" not in tf.run(code).stderr
