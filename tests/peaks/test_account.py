"""The measured account of a call that no rule knows, in a real kernel."""

import re

import pytest

from tests.fixes.kernels import peak_of
from tests.support.kernel import MB

LIBRARY = """
import time, numpy as np
def spread(points, full_matrices=True):
    made = np.ones((len(points), len(points) if full_matrices else 2))
    time.sleep(0.4)  # on huge pages, the call could end before it is first looked at
    return made
def score(points):
    pairs = np.ones((len(points), len(points)))
    time.sleep(0.4)
    return 1.0
def fail(points):
    rows = [(float(n), n + 0.5) for n in range(400_000)]
    return np.ones((len(points), len(points), len(points), 99))
class Trap(list):
    def __getattribute__(self, name):
        Trap.touched = name
        return super().__getattribute__(name)
    __len__ = __iter__ = __getitem__ = __eq__ = __hash__ = lambda *_: Trap.__getattribute__(Trap(), "len")
class Search:
    def __init__(self):
        self._store = {"trials": []}
    def run(self, objective, copy=Trap()):
        trap, self.chunk_size = Trap([Trap()] * 20_000), Trap()
        for n in range(12):
            self._store["trials"].append(objective(n))
            time.sleep(0.02)
class Fitted:
    def __init__(self):
        self.weights = np.ones(2_500_000)
"""


@pytest.fixture(scope="module")
def shared(start_shared_kernel):
    kernel = start_shared_kernel("%memwatch on")
    (folder := kernel.folder / "site-packages").mkdir()
    (folder / "unheard_of.py").write_text(LIBRARY)
    kernel.run(f"import sys; sys.path.append({str(folder)!r})")
    return kernel


@pytest.fixture
def nb(shared):
    shared.run("%reset -f\n%memwatch free\nimport numpy as np, unheard_of")
    shared.run("P = np.random.default_rng(0).random((6000, 3))")
    return shared


def test_a_temporary_inside_the_call_and_how_it_grows(nb):
    nb.run("value = unheard_of.score(P)")
    [found] = nb.findings()
    assert re.search(r"Inside (score|ones)\(\), \w+ was float64 \(6000, 6000\), 288 MB", found["message"])
    assert "the 6,000 rows of P, squared. Twice the rows would take four times as much." in found["message"]
    assert [one["code"] for one in found["remedies"]] == ["%memwatch overflow"]  # and no empty plan


def test_a_setting_is_found_by_its_name_and_priced(nb):
    rise = peak_of(nb, "U = unheard_of.spread(P)\ntop = U[:, :2].copy()")[0]
    remedy = nb.findings()[0]["remedies"][0]
    assert "Give spread full_matrices=False" in remedy["text"]
    assert "about 270 MB less" in remedy["text"] or "about 280 MB less" in remedy["text"]
    nb.run("del U")
    assert rise - peak_of(nb, remedy["code"])[0] > 260 * MB


def test_what_a_librarys_object_keeps_and_that_looking_runs_none_of_its_code(nb):
    nb.run("search = unheard_of.Search()\ndef objective(n):\n    return unheard_of.Fitted()")
    nb.run("search.run(objective)")
    assert "search holds 12 Fitted objects of about 20 MB, 240 MB in all" in nb.findings()[0]["message"]
    assert nb.eval("getattr(unheard_of.Trap, 'touched', None)") is None


def test_a_views_parent_is_not_set_against_a_sparse_matrix_that_has_its_shape(nb):
    nb.run("from scipy import sparse\nseen = sparse.eye(6000, 4000, format='csr')")
    nb.run("near = np.ones(seen.shape)")
    nb.run("first = (near * 2)[:, :3]")
    said = nb.run(f"%memwatch peak {nb.last_cell()['execution_count']}").text
    assert "first holds float64 (6000, 4000), 192 MB: the shape of near" in said


def test_an_error_is_told_by_its_request(nb):
    assert nb.run("unheard_of.fail(P)", check=False).error
    assert "The request is the 6,000 rows of P, to the power of 3." in nb.findings()[0]["message"]


def test_a_failed_array_is_not_blamed_on_a_list_that_is_small(nb):
    nb.run("rows = [np.broadcast_to(0.0, (10**6, 10**5))] * 3")
    assert nb.run("X = np.array(rows)", check=False).error
    assert "its copy" not in nb.findings()[0]["message"]


def test_a_peak_with_no_card_is_explained_on_request(nb):
    nb.run("wide = np.tile(P, (400, 1)).astype('int64')")
    assert (
        "400 times the 6,000 rows of P" in nb.run(f"%memwatch peak {nb.last_cell()['execution_count']}").text
    )


def test_an_error_that_a_formatter_shows_gets_a_card(nb):
    nb.run("class Figure:\n    _repr_png_ = lambda self: np.ones((10**6, 10**6))")
    nb.run("n = 1\ndisplay(Figure())")
    assert nb.findings()[0]["kind"] == "oom"
    nb.run("n = 2")
    assert len(nb.findings("oom")) == 1
