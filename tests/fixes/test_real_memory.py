"""Situations that people report, in a real kernel, measured from outside. These need only numpy."""

import re

import pytest

from tests.fixes.kernels import click, finding, is_close, refusal, returned
from tests.support.kernel import MB


@pytest.fixture(scope="module")
def shared_kernel(start_shared_kernel):
    return start_shared_kernel("%memwatch on")


@pytest.fixture
def nb(shared_kernel):
    shared_kernel.run("%reset -f\n%memwatch free\nimport numpy as np\nrng = np.random.default_rng(0)")
    return shared_kernel


def test_an_alias_in_a_dictionary_is_converted_too(nb):
    nb.run("features = rng.random((400_000, 100)); splits = {'train': features}; first = features[0].copy()")
    outcome = click(nb, finding(nb, "float64", "features"), 160)
    assert nb.eval("bool(splits['train'] is features and (features[0] == first.astype('f4')).all())")
    assert "The largest change to a value is 3e-08" in outcome["message"]
    assert nb.findings() == []


def test_views_of_a_deleted_parent_are_converted_together(nb):
    nb.run("features = rng.random((400_000, 100))\ntrain, test = features[:320_000], features[320_000:]")
    nb.run("del features; last = test[-1].copy()")
    click(nb, finding(nb, "float64", "train", "test"), 160)
    assert nb.eval("bool(train.base is test.base and (test[-1] == last.astype('f4')).all())")


@pytest.mark.parametrize("made", ["np.asmatrix(values)", "np.asmatrix(values).copy()"])
def test_a_matrix_such_as_todense_makes_stays_a_matrix(nb, made):
    nb.run(f"values = rng.random((100_000, 100)); dense = {made}; first = values[0].astype('f4'); del values")
    nb.run("row, flat = dense[0], dense.A1")
    click(nb, finding(nb, "float64", "dense"), 40)
    intact = "type(dense) is type(row) is np.matrix and bool((row == first).all()) and row.dtype == 'f4'"
    assert nb.eval(f"{intact} and flat.ndim == 1 and np.shares_memory(row, flat)")
    assert returned(nb, "%memwatch spill dense") > 35
    assert nb.eval(intact)
    nb.run("row = (dense + 0)[0]")
    click(nb, finding(nb, "pinned", "row"), 40)
    assert nb.eval(intact)


def test_a_matrix_is_judged_by_column_and_keeps_what_was_put_on_it(nb):
    nb.run("dense = np.asmatrix(rng.random((1_000_000, 5))); dense[:, 3] = np.arange(1e6)[:, None] + 1e9")
    assert "in column 3" in refusal(nb, "%memwatch float32 dense")
    nb.run("dense.unit = 'm'")
    assert "numpy.matrix" in refusal(nb, "%memwatch float32 dense --force")


def test_the_series_is_named_rather_than_its_windows(nb):
    nb.run("series = rng.random(10_000_000); lags = np.lib.stride_tricks.sliding_window_view(series, 50)")
    found = finding(nb, "float64", "series", "lags")
    assert found["fixes"][0]["command"] == "%memwatch float32 series"
    click(nb, found, 40)


def test_pixels_divided_by_255(nb):
    nb.run("images = rng.integers(0, 256, (16_000, 32, 32, 3), dtype='uint8')")
    nb.run("scaled = images / 255.0", cell_id="scale")
    found = finding(nb, "float64", "scaled")
    outcome = click(nb, found, 197)
    assert (outcome["code"], outcome["after_cell"]) == ('scaled = scaled.astype("float32")', "scale")
    assert '    scaled = np.divide(images, 255.0, dtype="float32")' in outcome["message"]
    nb.run(f"converted = scaled\n{found['remedies'][0]['code']}")
    assert nb.eval("np.array_equal(scaled, converted)")
    click(nb, finding(nb, "leftover", "images"), 49)


def test_an_attribute_and_a_list_of_arrays(nb):
    nb.run("""
        class Data: pass
        fd = Data()
        fd.data_train = [rng.random((100, 100, 3)) for _ in range(1000)]
    """)
    found = finding(nb, "float64", "fd.data_train")
    assert found["fixes"][0]["command"] == "%memwatch float32 fd.data_train"
    click(nb, found, 120)
    assert nb.eval("[str(dtype) for dtype in {image.dtype for image in fd.data_train}]") == ["float32"]


@pytest.mark.parametrize(
    ("values", "test"),
    [
        ("151.2 + np.cumsum(rng.normal(0, 1.9e-6, 4_000_000))", "spread"),
        ("10.0 ** -rng.uniform(0, 80, 4_000_000)", "zero"),
        ("10.0 ** rng.uniform(25, 42, 4_000_000)", "infinite"),
        ("rng.uniform(-180, 180, (1_200_000, 2)).round(6)", "digits"),
        ("rng.uniform(1e4, 9e6, 2_400_000).round(2) / 1.0837", "amounts"),
        ("1 / (1 + np.exp(-rng.normal(0, 8, 2_400_000)))", "one"),
        ("rng.uniform(50, 150, (4_800_000, 2))", "sums"),
        ("rng.choice(np.arange(1, 41) / 20, (24_000, 100))", "keys"),
    ],
)
def test_damage_is_refused_unless_forced(nb, values, test):
    nb.run(f"np.seterr(all='raise'); values = {values}")
    found = finding(nb, "float64", "values")
    assert (found["fixes"], f'"{test}" test' in found["message"]) == ([], True)
    assert "--force" in refusal(nb, "%memwatch float32 values")
    assert nb.eval("str(values.dtype)") == "float64"
    nb.run("%memwatch float32 values --force")
    assert nb.eval("str(values.dtype)") == "float32"


def test_unwritten_zeros_and_memory_maps_get_no_button(nb):
    nb.run("""
        zeros = np.zeros((50_000, 1000)); zeros.sum()
        mapped = np.lib.format.open_memmap("m.npy", mode="w+", dtype="float64", shape=(5000, 1000))
        mapped[:] = 1
    """)
    assert nb.findings() == []
    for name in ("zeros", "mapped"):
        assert "not in RAM" in refusal(nb, f"%memwatch float32 {name}")


@pytest.mark.parametrize("shown", ["grid", "grid[:5]", "(grid, 1)"])
def test_a_result_that_was_shown(nb, shown):
    nb.run(f"grid = rng.random(25_000_000)\n{shown}")
    assert returned(nb, "del grid") < 5
    click(nb, finding(nb, "hidden"), 200)
    nb.run("41 + 1")
    assert nb.eval("_") == 42


def test_what_reset_out_leaves_behind(nb):
    nb.run("rng.random(25_000_000)")
    nb.run("%reset -f out")
    click(nb, finding(nb, "hidden"), 200)


def test_a_cell_that_shows_its_data_and_is_run_again(nb):
    for _ in range(2):
        nb.run("data = rng.random(20_000_000, dtype='f4')\ndata", cell_id="load")
    click(nb, finding(nb, "hidden"), 80)
    assert nb.eval("data.shape") == [20_000_000]


def test_the_locals_of_a_failed_call(nb):
    nb.run("def prepare():\n    scratch = np.ones(37_500_000)\n    raise ValueError\nprepare()", check=False)
    priced = (
        "[f.fixes[0].bytes for f in Session.of(get_ipython()).advisor.findings.open if f.kind == 'hidden']"
    )
    session = "__import__('jupyter_memwatch.kernel.session', fromlist=['_']).Session"
    assert nb.eval(priced.replace("Session", session)) == [pytest.approx(300 * MB, rel=0.01)]
    assert "%debug is gone" in click(nb, finding(nb, "hidden"), 300)["message"]


def test_a_cache_on_a_method(nb):
    nb.run("""
        import functools
        class Recording:
            def __init__(self):
                self.signal = np.ones(6_250_000)
            @functools.lru_cache(maxsize=128)
            def level(self):
                return float(self.signal.mean())
        levels = [Recording().level() for _i in range(6)]
    """)
    [found] = nb.findings()
    assert (found["kind"], found["fixes"], "300 MB" in found["message"]) == ("hidden", [], True)
    assert returned(nb, found["remedies"][0]["code"] + "\n%memwatch free") == pytest.approx(300, abs=16)


def test_a_slice_that_pins_its_parent(nb):
    nb.run("top = np.arange(25_000_000)[-3:]")
    click(nb, finding(nb, "pinned", "top"), 200)
    assert nb.eval("top.tolist()") == [24_999_997, 24_999_998, 24_999_999]


def test_moving_to_disk(nb):
    nb.run("raw = rng.integers(0, 99, (2000, 20_000), dtype='int16'); check = int(raw.sum())")
    nb.run("X = raw.astype('float32')")
    found = finding(nb, "leftover", "raw")
    if [fix["label"] for fix in found["fixes"]] == ["Delete"]:
        pytest.skip("the test folder is itself in RAM")
    path = click(nb, {"fixes": found["fixes"][1:]}, 80)["message"].split()[3].rstrip(":")
    assert nb.eval(f"int(raw.sum()) == check == int(np.load({path!r}).sum())")


@pytest.mark.parametrize("lasting", [False, True])
def test_an_unseen_holder_is_reported_only_if_it_lasts(nb, lasting):
    nb.run("def fail(a):\n    class Unseen: data = a\n    raise MemoryError\nX = np.ones(10**7)")
    if lasting:
        nb.run("import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(X));")
    nb.run("fail(X)", check=False)
    before = nb.rss()
    text = nb.run("%memwatch free X").text
    assert is_close(before - nb.rss(), 0 if lasting else 80 * MB)
    assert ("80 MB of it is still held by: something" in text) is lasting


def test_what_glibc_keeps(nb):
    nb.run("""
        chunks, summaries = [], []
        for i in range(6000):
            chunks.append(np.ones(8000))
            summaries.append(chunks[-1][:200].copy())
    """)
    assert returned(nb, "del chunks") < 30
    [fix] = finding(nb, "allocator")["fixes"]
    assert fix["bytes"] is None
    assert returned(nb, fix["command"]) > 330
    assert nb.findings("allocator") == []


def test_what_glibc_keeps_again_after_it_was_returned(watched):
    for _ in range(2):  # the second round reuses the first one's blocks, so malloc's counts stay the same
        watched.run("""
            chunks, summaries = [], []
            for i in range(3000):
                chunks.append(np.ones(8000))
                summaries.append(chunks[-1][:200].copy())
            del chunks
        """)
        assert returned(watched, finding(watched, "allocator")["fixes"][0]["command"]) > 150
        assert watched.findings("allocator") == []
    watched.run("import polars as pl\nalive = pl.int_range(20_000_000, eager=True)")
    assert watched.findings("allocator") == []


def test_free_claims_to_have_dropped_the_history_only_if_there_was_one(watched):
    assert watched.run("%memwatch free").text.startswith("There was no output history to drop: ")
    watched.run("1 + 1")
    assert watched.run("%memwatch free").text.startswith("Dropped the output history: ")
    watched.run("1 / 0", check=False)
    assert watched.run("%memwatch free").text.startswith("Dropped the last traceback: ")
    assert watched.run("%memwatch free").text.startswith("There was no output history to drop: ")


def test_pythons_arenas_are_explained_and_nothing_is_promised(watched):
    watched.run("records = [{'id': f'row-{i}', 'score': i * 0.5} for i in range(1_000_000)]")
    watched.run("records = records[::500]")
    assert re.search(r"Python's arenas hold about [23]\d\d MB", watched.run("%memwatch free").text)
    found = finding(watched, "allocator")
    assert (found["fixes"], "Python's arenas" in found["message"]) == ([], True)
