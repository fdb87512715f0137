"""What a card shows is whole, runs as it reads, and destroys nothing."""

import pytest

from jupyter_memwatch import privacy
from jupyter_memwatch.mistakes.example import Example
from jupyter_memwatch.plan.cards import explain
from tests.mistakes.records import recorded


def card(example):
    evidence, step, namespace = recorded(example)
    return explain(evidence, step, namespace, min_bytes=0, knows_later_cells=True)


@pytest.mark.parametrize(
    "source",
    [
        "X = load()\nX = np.array(X)",
        "X = load()\nY = np.array(X)  # peak\nX = other()",
        "for n in sizes:\n    X = load(n)\n    Y = np.array(X)  # peak\n    X = other()",
    ],
)
def test_a_name_that_has_a_new_value_is_not_freed(source):
    remedies = card(Example(source, "", "numpy.array")).remedies
    assert remedies
    assert not any(one.action for one in remedies)


def test_source_that_a_cause_quotes_is_masked():
    source = "top = cdist(\n    fetch('hunter2-Zq81xk'), Q).max()  # peak"
    cause = card(Example(source, "", "scipy.spatial.cdist")).diagnosis.cause
    assert "hunter2-Zq81xk" in cause
    assert "Zq81xk" not in privacy.hide(cause)
