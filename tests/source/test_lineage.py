import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.lineage import Lineage
from jupyter_memwatch.source.statements import analyse


def after(*cells):
    """A cell is its text, or (id, text)."""
    lineage = Lineage()
    for count, cell in enumerate(cells, 1):
        cell_id, text = cell if isinstance(cell, tuple) else (str(count), cell)
        lineage.begin_cell(Source(text), count, cell_id)
        lineage.end_cell(finished=True)
    return lineage


def evidence(lineage):
    return lineage.leftover_evidence("raw", {"raw", "X", "fd"})


@pytest.mark.parametrize(
    "later",
    [
        "X = raw / 255.0",
        "X = raw / 255.0\nX = X.reshape(-1, 64)",
        "tmp = raw * 2\nX = tmp + 1\ndel tmp",
        "X, y = train_test_split(raw)",
        "X = scaler.fit_transform(raw)",
        "X = raw[raw > 0]",
        "X = np.stack([resize(image) for image in raw])",
        "%%time\nX = raw / 255.0",
        "%time X = raw / 255.0",
        "with timer():\n    X = raw / 255.0",
        "X = raw / 255.0\n%memwatch why raw",
        "X = raw / 255.0\ndef scale(raw):\n    return raw / 2",
        "X = raw / 255.0\nsizes = [len(raw) for raw in parts]",
    ],
)
def test_read_to_make_a_large_value_and_not_since(later):
    assert evidence(after("raw = load()", later)) == "was last read in cell 2 to make X"


def test_the_value_may_be_an_attribute():
    assert evidence(after("raw = load()", "fd.train = raw / 2")).endswith("to make fd.train")


@pytest.mark.parametrize(
    "later",
    [
        "pass",
        "mean = raw.mean()",
        "X = raw / 255.0\nplot(raw[0])",
        "X = raw / 255.0\n%timeit raw.sum()",
        "X = raw / 255.0\n!echo {raw}",
        "X = raw / 255.0\n%run other.py",
        "X = raw / 255.0\nX = other()",
        "X = raw / 255.0\nraw = load()",
        "X = model.predict(raw)",
        "X = model.fit(a, b, validation_data=(raw, c))",
        "X = np.ones(raw.shape) * len(raw)",
        "X = np.zeros_like(raw)",
        "X = ~np.isnan(raw) & (raw > 0)",
        "X = raw.argsort(axis=0)",
        "mean, std = raw.mean(0), raw.std(0)\nX = (other - mean) / std",
        "def show(i):\n    return raw[i]\nX = raw / 255.0",
        "def show():\n    def inner(raw): pass\n    return [raw for _ in ()]\nX = raw / 255.0",
        "def reload():\n    global raw\n    raw = 1\nX = raw / 255.0",
        "class Data:\n    def get(self):\n        return raw\nX = raw / 255.0",
        "get = lambda i: raw[i]\nX = raw / 255.0",
        "rows = (raw[i] for i in order)\nX = raw / 255.0",
    ],
)
def test_no_leftover_without_evidence(later):
    assert evidence(after("raw = load()", later)) is None


@pytest.mark.parametrize("name", ["X_test", "testX", "val_df"])
def test_held_out_data_is_a_leftover_only_once_it_has_a_successor(name):
    cells, large = [f"{name} = load()", f"both = concat([train, {name}])"], {name, "both", f"{name}_scaled"}
    assert after(*cells).leftover_evidence(name, large) is None
    assert after(*cells, f"{name}_scaled = {name} / 255").leftover_evidence(name, large)


def test_an_edited_cell_leaves_its_old_variable():
    cells = [("a", "raw = load()"), ("a", "images = load()")]
    assert "edited and no longer makes it" in evidence(after(*cells))
    assert "raw" in after(*cells).touched
    assert evidence(after(*cells, "raw.sum()")) is None
    assert evidence(after(cells[0], ("a", "raw.shape"))) is None
    assert evidence(after(cells[0], ("a", "raw = load("))) is None
    assert evidence(after(cells[0], "raw = other()", cells[1])) is None


def test_a_function_that_is_edited_away_protects_no_more():
    cells = ["raw = load()", ("f", "def f(): return raw"), "X = raw / 2"]
    assert evidence(after(*cells)) is None
    assert evidence(after(*cells, ("f", "def f(): return X")))


def test_what_a_failed_cell_had_yet_to_read_is_wanted():
    lineage = after("raw = load()")
    lineage.begin_cell(Source("X = raw / 2\nfail()\nY = raw * 2"), 2, "2")
    lineage.reach(2)
    assert evidence(lineage) is None
    lineage.end_cell(finished=False)
    assert (evidence(lineage), lineage.origin("X").line, lineage.origin("Y")) == (None, 1, None)


def test_lineage_leads_back_through_the_cells():
    lineage = after("raw = load()", "\n\nscaled = (raw /\n   255.0)", "d['train set'] = scaled[:9]")
    steps = [(step.execution_count, step.line, step.source) for step in lineage.lineage("d['train set']")]
    assert steps == [
        (3, 1, "d['train set'] = scaled[:9]"),
        (2, 3, "scaled = (raw / 255.0)"),
        (1, 1, "raw = load()"),
    ]


@given(
    st.lists(
        st.sampled_from(["", "# note", "%pwd", "!ls \\\n -l \\\n -a", "y = 1 + \\\n 2", "f(\n)", "z = !ls"])
    )
)
def test_lines_count_as_typed(above):
    text = "\n".join([*above, "last = 1"])
    assert (analyse(Source(text))[-1].line, analyse(Source(text))[-1].excerpt) == (
        text.count("\n") + 1,
        "last = 1",
    )


@given(st.text("ab=%!?(): \n\\'\"#,.[]\0é", max_size=40))
def test_any_text_can_be_analysed(text):
    assert all(1 <= statement.line <= text.count("\n") + 1 for statement in analyse(Source(text)))


def test_a_huge_or_deep_cell_counts_as_reading_its_words():
    for text in ("data = [" + "1, " * 50_000 + "raw]", "a = " + "1 + " * 900 + "raw"):
        assert evidence(after("raw = load()", "X = raw / 2", text)) is None
