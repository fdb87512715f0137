"""Runs and epochs of torch loops, boosters and scikit-learn, with no callback from the user."""

import pytest

from tests.training.helpers import advice_text, raised, snippet, tidied
from tests.training.trainers import (
    LEAK,
    assert_flagged_by_the_fifth_epoch,
    assert_same_unwatched,
    runs_of,
    runs_without,
)

SETUP = f"""
%memwatch on
{LEAK}
import warnings, numpy as np, lightgbm, xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
warnings.simplefilter("ignore")
X = np.random.default_rng(0).random((200, 4), dtype="float32")
y = (X[:, 0] > 0.5).astype(int)
data = TensorDataset(torch.tensor(X[:32]), torch.tensor(y[:32]))
loader, held_out = DataLoader(data, 8, shuffle=True), DataLoader(data, 4)
light = dict(verbose=-1, num_threads=1)
def build():
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    return model, torch.optim.Adam(model.parameters())
def step(model, optimizer, x, y):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
def validate(model):
    for x, _ in held_out:
        model(x)
def train(epochs=3, each_step=int, each_epoch=int, make_loader=lambda: loader):
    model, optimizer = build()
    for _ in range(epochs):
        for batch in make_loader():
            step(model, optimizer, *batch)
            each_step()
        each_epoch()
    return model, optimizer
def digests(*values):
    return [hashlib.sha256(pickle.dumps(value)).hexdigest() for value in values]
net, opt = train()
_kept = {{*globals(), '_kept'}}
"""
THREE = [0, 1, 2]
TORCH_FIT = ("torch", "fit", THREE)
XGB = "xgboost.XGBClassifier(n_estimators=3, n_jobs=1)"
LGBM = "lightgbm.LGBMClassifier(n_estimators=3, **light)"
MLP = "MLPClassifier(4, max_iter=3, batch_size=50, random_state=0)"


@pytest.fixture(scope="module")
def shared(start_shared_kernel):
    return start_shared_kernel(SETUP)


@pytest.fixture
def kernel(shared):
    with tidied(shared):
        yield shared


CELLS = {
    "train()": [TORCH_FIT],
    "%%time\ntrain()": [TORCH_FIT],
    "train(each_epoch=lambda: validate(net))": [TORCH_FIT],
    "train(each_step=torch.no_grad()(lambda: validate(net)))": [TORCH_FIT],
    "train(each_epoch=lambda: next(iter(loader)))": [TORCH_FIT],
    "train(make_loader=lambda: DataLoader(TensorDataset(*data.tensors), 32))": [TORCH_FIT],
    "train(make_loader=lambda: (batch for batch, _ in zip(loader, held_out)))": [TORCH_FIT],
    "train(each_epoch=lambda: Ridge().fit(X, y))": [TORCH_FIT],
    "for fold in range(2):\n    train()": [TORCH_FIT] * 2,
    "for _ in range(9):\n    step(net, opt, *data.tensors)": [("torch", "fit", [0])],
    "with torch.no_grad():\n    validate(net)": [("torch", "evaluate", [0])],
    "with torch.no_grad():\n    next(iter(loader))": [],
    "rows = [x for x, _ in loader]": [],
    f"{XGB}.fit(X, y)": [("xgboost", "fit", THREE)],
    "xgboost.cv({'nthread': 1}, xgboost.DMatrix(X, y), 3)": [("xgboost", "fit", THREE)],
    f"{LGBM}.fit(X, y)": [("lightgbm", "fit", THREE)],
    "lightgbm.train(light, lightgbm.Dataset(X, y), 3, keep_training_booster=True)": [
        ("lightgbm", "fit", THREE)
    ],
    "lightgbm.cv(light, lightgbm.Dataset(X, y), 3, nfold=2)": [("lightgbm", "fit", THREE)],
    "RandomForestClassifier(3, n_jobs=2).fit(X, y)": [("sklearn", "fit", [0])],
    f"{MLP}.fit(X, y)": [("sklearn", "fit", THREE)],
    "GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {}).fit(X, y)": [("sklearn", "fit", [0])],
    f"make_pipeline(StandardScaler(), {XGB}).fit(X, y)": [("sklearn", "fit", [0]), ("xgboost", "fit", THREE)],
    "for _ in range(2):\n    Ridge().fit(X, y)": [("sklearn", "fit", [0])] * 2,
    "hasattr(Ridge(), '_validate_params')": [],
}


@pytest.mark.parametrize("cell", CELLS)
def test_runs_and_epochs(kernel, cell):
    assert runs_of(kernel, cell + ";") == CELLS[cell]


def test_a_run_with_no_end_hook_ends_with_its_statement(kernel):
    kernel.run("train();\nlater = np.ones(20_000_000)")
    cell = kernel.last_cell()
    assert cell["runs"][0]["epochs"][-1]["ram"]["peak"] < cell["ram"]["peak"] - 100e6
    assert not cell["_view"]["in_run"]


def test_a_run_that_failed_does_not_swallow_the_next(kernel):
    code = """
        for objective in (lambda *_: 1 / 0, None):
            try:
                xgboost.train({"nthread": 1}, xgboost.DMatrix(X, y), 3, obj=objective)
            except ZeroDivisionError:
                pass
    """
    assert [epochs for *_, epochs in runs_of(kernel, code)] == [[0], THREE]


def test_quick_rounds_are_all_counted_but_not_each_measured(kernel):
    code = "xgboost.train({'nthread': 1}, xgboost.DMatrix(X, y), 3000);"
    kernel.run("""
        from unittest import mock
        recorder = get_ipython()._memwatch_session.recorder
        spy = mock.patch.object(recorder, "begin_epoch", wraps=recorder.begin_epoch)
        begun = spy.start()
    """)
    kernel.run(code)
    numbers = kernel.eval("[call.args[0] for call in begun.call_args_list]")
    kernel.run("spy.stop()")
    assert numbers[:10] == list(range(10))
    assert len(numbers) < 1000
    assert numbers[-1] >= len(numbers)


def test_a_compiled_step_is_compiled_no_more_often(kernel):
    kernel.run("""
        def graphs():
            torch.compiler.reset()
            made, (model, optimizer) = [], build()
            compiled = torch.compile(step, backend=lambda graph, _: made.append(graph) or graph.forward)
            for _ in range(2):
                for batch in loader:
                    compiled(model, optimizer, *batch)
            return len(made)
        with_us = graphs()
        %memwatch off
        without_us = graphs()
        %memwatch on
    """)
    assert kernel.eval("with_us") == kernel.eval("without_us") > 0


@pytest.mark.parametrize(
    "compiled",
    [
        "model, step",
        "torch.compile(model, backend='aot_eager'), step",
        "model, torch.compile(step, backend='aot_eager')",
        "torch.compile(model), step",
    ],
)
def test_gradients_and_warnings_are_as_unwatched_and_a_compiled_model_has_parts(kernel, compiled):
    kernel.run(f"""
        def gradients():
            torch.compiler.reset(), torch.manual_seed(0)
            model, optimizer = build()
            runnable, take_step = {compiled}
            with warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                for batch in loader:
                    take_step(runnable, optimizer, *batch)
            ours = [str(one.message) for one in said if "memwatch" in str(one) or "_getframe" in str(one)]
            return [saved([one.grad for one in model.parameters()]), *ours]
    """)
    kernel.run("with_us = gradients()")
    if compiled.endswith(", step"):  # an optimizer's step inside a compiled function is not seen
        (run,) = kernel.last_cell()["runs"]
        assert (run["batch_size"], run["parts"]["weights"], run["parts"]["optimizer"]) == (8, 232, 480)
    kernel.run("%memwatch off\nwithout_us = gradients()\n%memwatch on")
    assert kernel.eval("with_us") == kernel.eval("without_us[:1]")


@pytest.mark.parametrize(
    "expression",
    [
        "torch.manual_seed(0) and [saved(part) for part in (*train(), loader)]",
        f"digests({XGB}.fit(X, y), xgboost.train({{'nthread': 1}}, xgboost.DMatrix(X, y), 3))",
        f"digests({LGBM}.fit(X, y), lightgbm.train(light, lightgbm.Dataset(X, y), 3))",
        f"digests({MLP}.fit(X, y), Ridge().fit(X, y), RandomForestClassifier(3, random_state=0).fit(X, y))",
    ],
    ids=["torch", "xgboost", "lightgbm", "sklearn"],
)
def test_what_is_saved_is_the_same_unwatched(kernel, expression):
    assert_same_unwatched(kernel, expression)


def test_no_model_is_kept_alive_and_off_removes_the_step_hook(kernel):
    kernel.run(
        "import weakref\nreferences = [*map(weakref.ref, (*train(), Ridge().fit(X, y)))]\ngc.collect();"
    )
    assert kernel.eval("[one() is None for one in references]") == [True] * 3
    count = "len(__import__('sys').modules['torch.optim.optimizer']._global_optimizer_post_hooks)"
    kernel.run(f"hooks = [{count}]\n%memwatch off\nhooks.append({count})\n%memwatch on")
    assert kernel.eval("hooks") == [1, 0]


@pytest.mark.parametrize(
    ("method", "cell", "expected"),
    [
        ("__next__", "train();", [("torch", "fit", [0])]),
        ("before_iteration", f"{XGB}.fit(X, y);", [("xgboost", "fit", [])]),
        ("before_training", f"{XGB}.fit(X, y);", []),
        ("update", f"{LGBM}.fit(X, y);", [("lightgbm", "fit", [])]),
        ("_validate_params", f"{MLP}.fit(X, y);", []),
    ],
)
def test_a_release_without_our_hook_loses_only_its_epochs(kernel, method, cell, expected):
    assert runs_without(kernel, method, cell) == expected


def test_a_leak_of_30_mb_an_epoch_is_flagged_by_the_fifth(kernel):
    kernel.run("model, optimizer = build()\nmodel.outputs = []")
    code = """
        for _ in range(7):
            for batch in loader:
                pause(model.outputs)
                step(model, optimizer, *batch)
            leak(model.outputs)
    """
    assert_flagged_by_the_fifth_epoch(kernel, code)


def test_a_leak_within_one_long_epoch_needs_no_telling_names(kernel):
    result = kernel.run("""
        kept = []
        for _ in "x" * 40:
            getattr(__import__("__main__"), "step")(net, opt, *data.tensors)
            kept.append(np.ones(1_000_000))
            time.sleep(0.1)
    """)
    assert [finding["names"] for finding in raised(kernel, result)] == [["kept"]]


def test_a_leak_in_a_boosters_callback(kernel):
    result = kernel.run("""
        kept = []
        lightgbm.train(light, lightgbm.Dataset(X, y), 7, callbacks=[lambda _: leak(kept)]);
    """)
    (finding,) = raised(kernel, result)
    assert "MB a round" in finding["message"]
    assert finding["names"] == ["kept"]


def test_a_new_list_at_the_address_of_a_large_old_one(kernel):
    """A scan that is cut short can miss that the old list has gone."""
    kernel.run("kept = []")
    rules = "get_ipython()._memwatch_session.advisor.findings._rules"
    kernel.eval(
        f"[one._sizes.update({{id(kept): 4e8}}) for one in {rules} if type(one).__name__ == 'Growth']"
    )
    result = kernel.run("lightgbm.train(light, lightgbm.Dataset(X, y), 7, callbacks=[lambda _: leak(kept)]);")
    assert [finding["names"] for finding in raised(kernel, result)] == [["kept"]]


def test_keeping_what_each_fit_made_is_no_leak(kernel):
    code = """
        parts = []
        for _ in range(6):
            parts.append(StandardScaler().fit_transform(np.ones((5000, 1000))))
    """
    assert raised(kernel, kernel.run(code)) == []


LOOP = """
for step, (x, target) in enumerate(batches):
    loss = nn.functional.cross_entropy(model(x), target)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def test_the_card_for_a_step_that_does_not_fit(kernel):
    kernel.run("""
        class Tight(nn.Module):
            def forward(self, x):
                seen.append((len(x), str(x.dtype)))
                if len(x) > 4:
                    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
                return x
        seen, batches, take_step = [], DataLoader(data, 8), step
        first = nn.Sequential(nn.Linear(4, 8), Tight(), nn.Linear(8, 4))
        model = nn.Sequential(first, nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 2)))
        optimizer = torch.optim.Adam(model.parameters())
    """)
    kernel.run(LOOP, check=False)
    (card,) = kernel.findings("oom")
    assert "Use batches of 4, and add up the gradients of 2 of them" in advice_text(card)

    def after(code):
        kernel.run("seen.clear()\n" + code)
        return kernel.eval("seen")

    assert after(snippet(card, "batch_size")) == [[4, "torch.float32"]] * 8
    assert kernel.eval("[int(state['step']) for state in optimizer.state.values()]") == [4] * 8
    assert after(snippet(card, "autocast").replace("cuda", "cpu")) == [[4, "torch.bfloat16"]] * 8
    assert len(after(snippet(card, "checkpoint") + LOOP)) == 16  # the block ran again for backward
    kernel.run("step = take_step")
