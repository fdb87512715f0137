"""Each kind of edit: the code that it writes, and that the peak falls as planned with the same output."""

import pytest

from jupyter_memwatch.mistakes.base import Safety
from tests.support.kernel import MB

BIG = "np.random.default_rng(0).random((10_000, 1000))"  # 80 MB
PIXELS = "np.random.default_rng(0).integers(0, 256, (10_000, 1000), dtype='uint8')"
SPIKE = "print(np.ones(12_000_000).sum())"
CSV = """
    r = np.random.default_rng(0)
    part = pd.DataFrame(r.normal(size=(1000, 30)).round(5)).add_prefix("v")
    part['shop "é"'] = r.choice(["north", "south"], 1000)
    part["id"] = 10**12 + r.permutation(1000) + 0.5
    with open("sales.csv", "w") as file:
        file.write(part.to_csv(index=False) + part.to_csv(index=False, header=False) * 149)
"""
WORDS = [safety.words for safety in Safety]


def check(bench, cells, *, writes, saves, safety):
    plan, edited = bench.plan(*cells)
    for code in writes:
        assert code in "\n".join(edited), edited
    assert max((edit["safety"] for edit in plan["edits"]), key=WORDS.index) == safety.words, edited
    (shown, before), (shown_after, after) = bench.measure(*cells), bench.measure(*edited)
    assert shown_after == shown
    assert before - after > saves * MB, edited
    assert plan["recorded_peak"] - plan["expected_peak"] == pytest.approx(
        before - after, rel=0.3, abs=25 * MB
    )
    return plan, edited


def test_del_takes_every_holder(bench):
    cells = [
        f"raw = {BIG}\nalias, rows = raw, raw[:5]",
        "total = float(alias.sum() + rows.sum())",
        "n = 1",
        SPIKE,
    ]
    check(
        bench, [*cells, "m = total"], writes=["del raw", "del alias, rows"], saves=70, safety=Safety.RUN_ALL
    )


def test_del_in_a_function(bench):
    function = f"""
        def main():
            raw = {BIG}
            total = float(raw.sum())  # only this is needed
            return total + float(np.sort(np.arange(8_000_000.0)[::-1]).sum())
    """
    check(bench, [function, "print(main())"], writes=["needed\n    del raw\n"], saves=70, safety=Safety.EXACT)


def test_a_shown_result_is_still_shown(bench):
    cells = [f"X = {BIG}", "X[:2]", "n = len(X)", SPIKE, "m = n"]
    check(bench, cells, writes=["display(X[:2])", "del X"], saves=70, safety=Safety.RUN_ALL)


def test_a_small_slice_is_copied(bench):
    cells = [f"X = {BIG}", "sample = X[:10]", SPIKE, "print(sample.sum())"]
    check(bench, cells, writes=["sample = X[:10].copy()\ndel X"], saves=70, safety=Safety.RUN_ALL)


@pytest.mark.parametrize(
    ("line", "code", "safety"),
    [
        ("X = X - X.mean(0)", "X -= X.mean(0)", Safety.RUN_ALL),
        ("X = np.log1p(X * 3)", "X *= 3\nX = np.log1p(X, out=X)", Safety.RUN_ALL),
        ("X = (X - X.mean(0)) / X.max(0)", "X_max = X.max(0)\nX -= X.mean(0)\nX /= X_max", Safety.RUN_ALL),
        ("Z = X * weights\nX = Z", "X *= weights\nZ = X\ndel X", Safety.UNSURE),
    ],
)
def test_in_place(bench, line, code, safety):
    cells = ["X = np.random.default_rng(0).random((20_000, 1000), 'float32'); weights = X[0] + 1"]
    check(bench, [*cells, line, "print(X[:9].sum())"], writes=[code], saves=70, safety=safety)


def test_float32_where_pixels_are_scaled(bench):
    cells = [
        f"a, b = {PIXELS}, {PIXELS}",
        "a, b = a / 255, b / 255.0",
        "print(f'{a[:9].mean() + b[0, 0]:.3f}')",
    ]
    writes = ['a, b = np.divide(a, 255, dtype="float32"), np.divide(b, 255.0, dtype="float32")']
    check(bench, cells, writes=writes, saves=70, safety=Safety.CHANGES_VALUES)


def test_float32_where_a_function_appends(bench):
    function = """
        def load():
            images = []
            for i in range(200):
                images.append(np.full((200, 200), i, "uint8") / 255)
            return np.array(images), len(images)
    """
    cells = [function, "X, n = load()", "print(f'{X[9].mean():.3f}')"]
    check(bench, cells, writes=['255, dtype="float32"))'], saves=50, safety=Safety.CHANGES_VALUES)


def test_values_that_need_float64_keep_it(bench):
    plan, _ = bench.plan("t = np.linspace(1.7e9, 1.8e9, 10_000_000)", SPIKE, "print(t[5])")
    assert plan["edits"] == []


def test_types_where_a_file_is_read(bench):
    bench.watched.run(CSV)
    cells = [
        "df = pd.read_csv('sales.csv',)  # all of it",
        "df2 = df.copy()",
        "print(f'{df2.v3.std():.3f}', df.id[0])",
    ]
    writes = ['[*(f"v{i}" for i in range(30))], "float32")', ",)  # all of it"]
    _, edited = check(bench, cells, writes=writes, saves=25, safety=Safety.CHANGES_VALUES)
    assert '"id"' not in edited[0]


def test_integers_are_split_before_they_are_scaled(bench):
    split = "from sklearn.model_selection import train_test_split"
    bench.watched.run(split)
    bench.plain.run(split)  # so that its modules are in neither peak
    cells = [
        split,
        f"X = {PIXELS}\nX = X / 255\nX.shape",
        "A, B = train_test_split(X, random_state=0)",
        "print(f'{A[0, 0] + B[0, 0]:.3f}')",
    ]
    check(
        bench,
        cells,
        writes=["# X is scaled after", 'B = B.astype("float32")\nB /= 255'],
        saves=90,
        safety=Safety.CHANGES_VALUES,
    )


def test_results_are_not_deleted(bench):
    model = "class Model:\n    weights = None\nmodel = Model()\nmodel.weights = np.ones(10_000_000, 'int64')"
    plan, _ = bench.plan(model, "n = 1", "predictions = np.arange(10_000_000)", SPIKE)
    assert plan["edits"] == []
    assert "print(np.ones" in plan["advice"][0]["text"]


def test_an_edit_that_leaves_the_peak_is_left_out(bench):
    plan, _ = bench.plan("print(np.ones(30_000_000).sum())", f"X = {BIG}", "n = len(X)", SPIKE, "m = n")
    assert plan["edits"] == []
    assert plan["expected_peak"] == plan["recorded_peak"]
