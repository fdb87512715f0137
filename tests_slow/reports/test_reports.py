"""Public out-of-memory reports, reproduced. A card gives the cause, its sizes add up, and its code helps."""

import json
import re
from contextlib import closing
from functools import cache
from tempfile import mkdtemp
from typing import NamedTuple

import pytest

from benchmarks.overflow import code_of
from jupyter_memwatch.text import parse_size
from tests.edits import outside
from tests.support.kernel import MB, Kernel


class Report(NamedTuple):
    cause: str  # a pattern for the first card
    failed: str | None = ""  # the same under the limit, if it differs; None where the library then aborts
    saving: int = 0  # MB that the report's own remedy takes off the peak, if the card has code
    room: int = 300  # MB under which it fails
    cell: int = 1  # that runs under the limit


REPORTS = {
    "cosine_all_pairs": Report("the 8,000 rows of tfidf, squared", saving=480),
    "get_dummies_ids": Report("'customer' has about", saving=785),
    "hf_trainer_logits": Report("gathers the logits", saving=670, room=350),
    # With less room, TensorFlow's pool takes it all before the batches are joined, and a new thread aborts.
    "keras_predict_gathers": Report("4,000 values for each of the 12,000 rows of X", saving=574, room=380),
    "merge_duplicate_keys": Report("repeat the merge key", saving=1278),
    "pil_image_list": Report(r"photos h\w+ \d+ Image objects of about 3.2", saving=512),
    "read_csv_strings": Report("text", saving=177, room=150),
    "tfidf_toarray": Report("dense, where a sparse matrix", saving=509),
    "torch_eval_no_grad": Report("autograd on", saving=637),
    "xarray_no_chunks": Report("no chunks", saving=636),
    "dbscan_neighbours": Report(
        "for each of the 24,000 rows of points.*occurs about", "query_radius", 716, cell=2
    ),
    "imshow_large": Report(r"\(3500, 3500, 4\).*each value of height", "the shape of height", cell=2),
    "lstm_windows": Report("stored about 120 times", "views that overlap", 679, cell=2),
    "optuna_keeps_models": Report(r"study h\w+ \d+ ExtraTreesClassifier objects", cell=2),
    "pool_copies": Report("sales .* is an argument of each task", saving=402, room=150, cell=2),
    "rasterio_ndvi": Report("the shape of nir.*red .float64", r"float64 \(4608, 4608\)", 400, cell=2),
    "read_sql_table": Report("1,000,000 tuples of 8 Python objects", "read_query", 399, cell=2),
    "scanpy_scale": Report("dense, where a sparse matrix", cell=2),
    "shap_background": Report("2,108 times .* of X_train", cell=2),
    "smote_balance": Report(
        "X_res .* 2.0 times the 300,000 rows of X", "X_resampled .* shape of X", room=450, cell=2
    ),
    "svd_full": Report("the 6,500 rows of A, squared", saving=675, cell=2),
    "tokenize_corpus": Report("9.% of it is padding", None, cell=2),
}
LIMIT = """
import resource, psutil
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + {room}, -1))
"""
NO_LIMIT = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))"
# The notebook with each piece of code that the last cell's cards show.
AS_ADVISED = """[
    __import__("jupyter_memwatch.mistakes.base", fromlist=["-"]).applied(
        [cell.text for cell in facts.planner.evidence_for(step).script.cells],
        [one for one in edit.replacements if edit.safety < 4 or not one.deletes],
    )[1:]
    for facts in [get_ipython()._memwatch_session.advisor._facts()]
    for step in sorted(facts.steps(), key=lambda step: not step.ran_out)
    if any(one.origin and one.origin.source == step.peak_at.source and (one.cause or one.failed_in)
           for one in get_ipython()._memwatch_session.advisor.findings.open)
    for edit in facts.explain(step).diagnosis.suggestions if edit.replacements
]"""


def watch(folder, cells, *, limit_from=None, room=0):
    """Run a saved notebook up to the limit. Return the kernel, and what was advised after each cell."""
    cells = ["%memwatch on", *cells]
    saved = [{"cell_type": "code", "id": str(at), "source": cell} for at, cell in enumerate(cells)]
    (folder / "notebook.ipynb").write_text(json.dumps({"cells": saved}))
    kernel, advised = Kernel(folder), []
    for at, cell in enumerate(cells):
        if at - 1 == limit_from:
            kernel.wait(kernel.send(LIMIT.format(room=room * MB), silent=True))
        error = kernel.wait(kernel.send(cell, cell_id=str(at))).error
        kernel.wait(kernel.send(NO_LIMIT, silent=True))
        advised.append(kernel.eval(AS_ADVISED))
        if at - 1 == limit_from:
            assert kernel.findings()[0]["kind"] == "oom"
            break
        assert not error
    return kernel, advised


@cache
def peak_of(*cells):
    return outside.measure(cells, mkdtemp()).peak


def assert_sizes_fit(found, variables):
    """Parts fit in the peak, and a variable has the size that the table gives it."""
    size, message = r"([\d.]+ [kMG]B)", found["message"]
    parts = re.findall(rf"\), (?:about )?{size}[.:]|{size} in all|\w, {size}\)", message)
    if peak := re.match(f"Peak {size}", message):
        assert sum(parse_size("".join(one)) for one in parts) <= parse_size(peak[1]), message
    for name, about, text in re.findall(
        rf"(?<![.\w])(\w+) is (?:a \w+, )?\w+ \([\d, ]+\), (about )?{size}", message
    ):
        assert parse_size(text) == pytest.approx(variables[name], rel=0.15 if about else 0.02), message


@pytest.mark.parametrize("fails", [False, True], ids=["fits", "fails"])
@pytest.mark.parametrize("name", REPORTS)
def test_the_cause_and_the_code(tmp_path, name, fails):
    report, cells = REPORTS[name], code_of(name)
    if fails and report.failed is None:
        pytest.skip("the library aborts the kernel, which leaves a crash record and no card")
    kernel, advised = watch(tmp_path, cells, limit_from=report.cell if fails else None, room=report.room)
    with closing(kernel):
        findings = kernel.findings()
        print(kernel.run("%memwatch advice").text)
        variables = {one["name"]: one["bytes"] for one in kernel.snapshot()["variables"]}
    pattern = (fails and report.failed) or report.cause
    assert any(re.search(pattern, one["message"]) for one in findings[: 1 if fails else 2])
    for found in findings:
        assert_sizes_fit(found, variables)
    savings = [[peak_of(*cells) - peak_of(*edited) for edited in one] for one in advised[report.cell + 1 :]]
    print(f"{name}: saved {[[round(size / MB) for size in one] for one in savings]} MB")
    assert all(size > -0.03 * peak_of(*cells) for one in savings for size in one)
    if report.saving and not (fails and name in ("dbscan_neighbours", "rasterio_ndvi")):
        assert savings[0][0] > 0.6 * report.saving * MB


@pytest.mark.parametrize("fails", [False, True], ids=["fits", "fails"])
def test_parts_beside_their_concatenation(tmp_path, fails):
    """No code lowers this peak; the parts can go afterwards."""
    kernel, _ = watch(tmp_path, code_of("concat_chunks"), limit_from=1 if fails else None, room=450)
    with closing(kernel):
        found = kernel.findings()[0]
        if fails:
            assert "parts (288 MB) and its copy as one whole" in found["message"]
            return
        before = kernel.rss()
        kernel.run(found["fixes"][0]["command"])
        assert (found["names"], before - kernel.rss() > 250 * MB) == (["parts"], True)


def test_a_deleted_model_that_its_trainer_holds(watched):
    for cell in code_of("hf_del_model")[:3]:
        watched.run(cell)
    watched.run("%memwatch advice")
    found = watched.findings()[0]
    assert "The old model was never freed, because trainer" in found["message"]
    before = watched.rss()
    watched.run(found["remedies"][0]["code"])
    assert before - watched.rss() > 0.6 * 314 * MB
