"""What is said of a peak, in a real kernel. Each remedy is run, and must lower the peak."""

import re

import pytest

from tests.fixes.kernels import click, finding, peak_of, refusal
from tests.support.kernel import MB, wait_until
from tests.training.helpers import published

pytestmark = pytest.mark.thorough

PRELUDE = "import time, numpy as np, pandas as pd\nrng = np.random.default_rng(0)"
PIPELINE = """
class Pipeline:
    def train(self):
        pixels = rng.integers(0, 256, 30_000_000, dtype="uint8")
        data = pixels / 255
        time.sleep(0.2)
        data = data - data.mean(); time.sleep(0.2)
        return float(data[0])
"""


@pytest.fixture(scope="module")
def shared(start_shared_kernel):
    return start_shared_kernel("%memwatch on")


@pytest.fixture
def nb(shared):
    shared.run(f"%reset -f\n%memwatch free\n{PRELUDE}")
    return shared


def unwatched_peak(kernel, code):
    kernel.run("%memwatch off\n%memwatch free")
    try:
        return peak_of(kernel, code)[0]
    finally:
        kernel.run("%memwatch on")


def test_a_card_that_is_slow_to_write_still_reaches_the_sidebar(watched):
    """The cell leaves memory as it was, so no scan publishes the card."""
    watched.run("import time\ndef train():\n    data = np.ones(50_000_000)\n    time.sleep(0.2)")
    watched.run("store = get_ipython()._memwatch_session.advisor.findings")
    watched.run("store.review = lambda *a, review=store.review, **k: time.sleep(1.2) or review(*a, **k)")
    watched.run("train()")
    wait_until(lambda: published(watched, "peak"))


def test_a_spike_inside_a_method(watched):
    watched.run(PRELUDE)
    watched.run(PIPELINE, cell_id="class")
    watched.run("result = Pipeline().train()", cell_id="run")
    [found] = watched.findings()
    assert (found["kind"], found["origin"]["cell_id"], found["origin"]["line"]) == ("peak", "class", 6)
    assert "in Pipeline.train (cell 3, line 6)" in found["message"].replace("near ", "")
    assert "data (float64, 240 MB, from line 4)" in found["message"]
    unused, in_place, narrower, *_ = (remedy["code"] for remedy in found["remedies"])
    assert (in_place, unused) == ("data -= data.mean(); time.sleep(0.2)", "data = pixels / 255\ndel pixels")
    assert watched.snapshot()["cells"][-1]["peak_at"]["function"] == "Pipeline.train"
    for line in ("peak", "peak 4", "peak [4]  # the last"):
        assert "data = data - data.mean()" in watched.run(f"%memwatch {line}").text

    watched.request("dismiss", found["id"])
    assert "cell [4] spiked by" in watched.run("%memwatch advice").text
    assert watched.snapshot()["_view"]["dismissed"] == 1
    watched.request("dismiss", "")
    assert watched.findings() == [found]

    better = PIPELINE.replace("data = pixels / 255", f"{narrower}; del pixels")
    watched.run(better.replace("data = data - data.mean()", in_place), cell_id="class")
    assert unwatched_peak(watched, "Pipeline().train();") < 170 * MB
    watched.run("result = 0", cell_id="run")
    assert watched.findings() == []


@pytest.mark.parametrize(
    ("line", "reason"), [("peak 99999", "no record of cell"), ("peak X", "cell's number")]
)
def test_bad_use_of_peak(nb, line, reason):
    assert reason in refusal(nb, f"%memwatch {line}")


def test_making_data_is_no_finding(nb):
    nb.run("X = rng.random(60_000_000, dtype='f4'); mean = float(X.mean())")
    assert nb.findings() == []


SALES = "sales = pd.DataFrame({c: rng.integers(0, 5000, 20_000) for c in ('shop', 'item', 'n')})"
CATEGORIES = "df = pd.DataFrame({c: pd.Categorical(rng.integers(0, 220, 999)) for c in 'abc'}).assign(n=1)"


@pytest.mark.parametrize(
    ("setup", "cell", "kind", "cause"),
    [
        (
            "y = rng.random(6000); guess = y[:, None] + 1",
            "error = y - guess",
            "blowup",
            "broadcast to (6000, 6000)",
        ),
        (
            SALES,
            "é = 1; wide = sales.pivot_table(index='shop', columns='item', values='n')",
            "sparse",
            "every pair",
        ),
        (
            CATEGORIES,
            "%%time\nsums = df.groupby(list('abc'), observed=False).n.sum()",
            "blowup",
            "sums is a Series, int64 (1",
        ),
        (
            "a = pd.DataFrame({'k': np.arange(8000) % 8, 'x': 1.0}); b = a.rename(columns={'x': 'y'})",
            "def join():\n    return len(pd.merge(a, b, on='k'))\nrows = join()",
            "blowup",
            "repeat the merge key",
        ),
        (
            "from scipy.spatial.distance import cdist; import sklearn.neighbors; P = rng.random((6000, 30))",
            "D = cdist(P, P)\nnearest = D.max(axis=1)",
            "blowup",
            "the 6,000 rows of P, squared",
        ),
        (
            "import scipy.sparse as sp; S = sp.random(6000, 6000, 0.01, 'csr', random_state=rng)",
            "dense = S.todense()",
            "sparse",
            "dense, where a sparse matrix",
        ),
        (
            # Not written by polars, which would keep the memory and use it again.
            "import polars as pl; pd.DataFrame({'n': np.arange(25_000_000)}).to_parquet('n.parquet')",
            "table = pl.read_parquet('n.parquet')",
            "peak",
            "every row and column",
        ),
    ],
    ids=["broadcast", "pivot", "groupby", "merge", "cdist", "todense", "polars"],
)
def test_a_call_that_takes_far_more_than_it_needs(nb, setup, cell, kind, cause):
    nb.run(setup)
    nb.run("%memwatch free")
    earlier = [found["id"] for found in nb.findings("peak")]
    rise = peak_of(nb, cell)[0]
    found = next(found for found in nb.findings() if found["id"] not in earlier)
    assert (found["kind"], cause in found["message"]) == (kind, True), found
    assert unwatched_peak(nb, found["remedies"][0]["code"]) < rise / 3


def test_repeated_text_in_a_frame(nb):
    nb.run("""
        words = np.array([f"city number {i}" for i in range(3000)], object)
        df = pd.DataFrame({c: words[rng.integers(0, 3000, 2_500_000)] for c in "abc"})
        df["unique"] = np.arange(len(df)).astype(str)
    """)
    found = finding(nb, "strings", "df")
    assert "in 'a', 'b' and 'c'." in found["message"]
    nb.run(f"first = list(df.iloc[0])\n{found['remedies'][0]['code']}")
    assert nb.eval("[list(df.iloc[0]) == first, str(df.a.dtype)]") == [True, "category"]
    assert nb.findings("strings") == []


def test_a_matrix_of_mostly_zeros(nb):
    nb.run("hot = (rng.integers(0, 100, (4000, 4000), dtype='u1') == 0) * 1.0; total = hot.sum()")
    [found] = nb.findings()
    assert (found["kind"], [fix["label"] for fix in found["fixes"]]) == ("sparse", ["Convert to float32"])
    nb.run(found["remedies"][0]["code"])
    assert (nb.eval("bool(hot.sum() == total)"), nb.findings()) == (True, [])


def test_names_that_share_a_graph_let_go_together(nb):
    nb.run("""
        import torch
        net = torch.nn.Sequential(torch.nn.Linear(64, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 1))
        outputs = [net(batch) for batch in torch.rand(10, 1024, 64)]
    """)
    nb.run("logits = torch.cat(outputs); other = net(torch.rand(64))")
    found = finding(nb, "pinned", "outputs", "logits")
    assert "other" not in found["names"]
    click(nb, found, 86)


def test_a_slice_and_the_output_history_that_pin_a_parent_together(nb):
    nb.run("X = np.ones(25_000_000)\nX")
    nb.run("sample = X[:1000]; del X")
    click(nb, finding(nb, "pinned", "sample"), 200)
    assert nb.eval("float(sample.sum())") == 1000


def test_new_data_under_a_dismissed_name_is_a_new_finding(nb):
    nb.run("X = rng.random(4_000_000)")
    nb.request("dismiss", finding(nb, "float64", "X")["id"])
    assert nb.findings() == []
    nb.run("X = rng.random(5_000_000)")
    assert finding(nb, "float64", "X")


def test_nothing_is_walked_while_torch_frees_tensors_without_the_gil(nb):
    nb.run("""
        import torch
        class Hungry(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x * 1)
            @staticmethod
            def backward(context, gradient):
                hold()
                return gradient
        def hold():
            scratch = np.ones(6_000_000)
            np.ones(25_000_000), time.sleep(0.5)
    """)
    seen = {}
    for code in ("hold()", "Hungry.apply(torch.ones(3, requires_grad=True)).sum().backward()"):
        nb.run(code)
        peak = nb.last_cell()["peak_at"]
        seen[peak["function"], len(seen)] = [local["name"] for local in peak["locals"]]
    assert seen == {("hold", 0): ["scratch"], ("hold", 1): []}


def codes(found):
    return [remedy["code"] for remedy in found["remedies"] if remedy["code"]]


@pytest.mark.parametrize(("result", "is_unused"), [("eval('scale.sum()')", False), ("0", True)])
def test_a_local_is_deleted_only_if_nothing_can_read_it(nb, result, is_unused):
    nb.run(f"""
        def work():
            scale = np.arange(15_000_000)
            top = np.arange(30_000_000).sum(), time.sleep(0.2)
            hold = np.arange(30_000_000); time.sleep(0.2)
            return {result}
    """)
    nb.run("total = work()")
    [found] = nb.findings("peak")
    assert any("del scale" in code for code in codes(found)) == is_unused


def test_a_random_draw_gets_no_dtype_on_any_card(nb):
    nb.run("X = rng.random(30_000_000); np.ones(30_000_000, 'int64').sum()")
    assert {found["kind"] for found in nb.findings()} == {"float64", "peak"}
    assert [code for found in nb.findings() for code in codes(found) if "dtype" in code] == []


def test_a_dense_sum_gets_the_true_size_and_no_code_that_would_raise(nb):
    nb.run("import scipy.sparse as sp; M = sp.eye(6000, format='csr') * 1.0")
    nb.run("D = sp.random(6000, 6000, 0.003, 'csr', random_state=rng); M = M + D; del D")
    stored = nb.eval("M.data.nbytes + M.indices.nbytes + M.indptr.nbytes")
    nb.run("E = M.toarray() + 1")
    found = next(one for one in nb.findings("sparse") if "dense, where a sparse matrix" in one["message"])
    assert codes(found) == ["%memwatch overflow"]
    said = re.search(r"takes ([\d.]+) MB", found["message"])
    assert float(said[1]) * MB == pytest.approx(stored, rel=0.2)


def test_a_sparse_matrix_in_reused_memory_is_known_without_a_look_inside_the_call(kernel):
    kernel.run("""
        import time, types, numpy as np, scipy.sparse as sp
        from jupyter_memwatch.peaks.tracker import PeakTracker
        PeakTracker._size = lambda *_: None  # as when the call ends before our thread gets a core
        def load(matrices=[sp.random(6000, 6000, 0.01, "csr", random_state=np.random.default_rng(0))]):
            return time.sleep(0.005) or types.SimpleNamespace(X=matrices.pop())
        %memwatch on
    """)
    kernel.run("np.ones(20_000_000).sum();")
    kernel.run("data = load()\ndata.X = data.X.toarray()")
    assert "dense, where a sparse matrix" in kernel.run("%memwatch peak").text
