"""The edits for torch and Keras."""

import pytest

from jupyter_memwatch.mistakes.base import Safety
from tests.edits.conftest import Bench
from tests.edits.test_kinds import check

NET = """
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(8, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 1))
    data = torch.rand(4096, 8).split(256)
"""
VALIDATE = """
    def validate():
        outputs = []
        for batch in data:
            outputs.append(net(batch))
        return torch.cat(outputs).mean()
"""
IMPORTS = "import torch; torch.nn.functional.gelu(torch.nn.Linear(8, 8)(torch.rand(8, 8))).sum().backward()"


def kinds(plan):
    return {edit["kind"] for edit in plan["edits"]}


def test_no_grad_on_a_function(bench):
    cells = [NET, VALIDATE, "print(validate().item())"]
    check(bench, cells, writes=["@torch.no_grad()\ndef validate"], saves=90, safety=Safety.UNSURE)


def test_no_grad_on_the_loop_that_does_not_train(bench):
    epochs = """
        for epoch in range(1):
            loss = net(data[0]).mean()
            loss.backward()
            total = 0
            for batch in data:  # validation
                loss = net(batch).mean()
                total += loss
    """
    writes = ["    with torch.no_grad():\n        for batch in data:  # validation\n            loss ="]
    check(bench, [NET, epochs, "print(total.item())"], writes=writes, saves=90, safety=Safety.UNSURE)


@pytest.mark.parametrize(
    "cells",
    [
        (VALIDATE, "score = validate()", "loss = score * 2\nloss.backward()"),
        (VALIDATE, "def objective():\n    return validate()\nobjective().backward()"),
        ("outputs = [net(batch) for batch in data]", "sum(outputs).mean().backward()"),
    ],
)
def test_a_graph_that_is_used_stays(bench, cells):
    assert not kinds(bench.plan(NET, *cells)[0]) & {"no_grad", "detach"}


def test_a_graph_that_goes_to_another_file_stays(bench):
    (bench.watched.folder / "steps.py").write_text("def descend(loss): loss.backward()")
    cells = ["import steps", "outputs = [net(batch) for batch in data]", "steps.descend(sum(outputs).mean())"]
    assert not kinds(bench.plan(NET, *cells)[0]) & {"no_grad", "detach"}


def test_a_transformer_with_padding_keeps_its_gradients(bench):
    layer = "torch.nn.TransformerEncoderLayer(8, 1, 1024, batch_first=True)"
    cells = [
        f"encoder = torch.nn.TransformerEncoder({layer}, 2).eval()",
        "out = encoder(torch.rand(400, 20, 8), src_key_padding_mask=torch.zeros(400, 20, dtype=bool))",
        "print(torch.ones(20_000_000).sum())",
    ]
    assert "no_grad" not in kinds(bench.plan(*cells)[0])


def test_detach_in_a_training_loop(bench):
    loop = """
        history = []
        for batch in data:
            net(batch[:2]).mean().backward()
            history.append(net(batch).mean())
    """
    check(
        bench,
        [NET, loop, "print(history[-1].item())"],
        writes=[".mean().detach())"],
        saves=90,
        safety=Safety.UNSURE,
    )


def test_batches_for_keras(start_shared_kernel):
    bench = Bench(start_shared_kernel, "import numpy as np, keras")
    cells = [
        "keras.utils.set_random_seed(0)\nX, y = np.ones((3000, 10_000), 'float32'), np.linspace(0, 9, 3000)",
        "model = keras.Sequential([keras.Input((10_000,)), keras.layers.Dense(1)])",
        "model.compile('sgd', 'mae')",
        "h = model.fit(X, y=y, batch_size=100, shuffle=False, validation_split=0.1, verbose=0)",
        "print(h.history)",
    ]
    bench.measure(*(cell.replace("3000", "30") for cell in cells))  # TensorFlow takes memory to start
    plan, edited = bench.plan(*cells)
    assert kinds(plan) == {"batches"}
    assert "validation_data=batches(X[n_fit:], y[n_fit:], batch_size=100)" in edited[3]
    assert "shuffle=False), shuffle=False" in edited[3]
    (shown_after, after), (shown, before) = bench.measure(*edited), bench.measure(*cells)
    assert shown_after == shown
    assert after < before - 100e6
