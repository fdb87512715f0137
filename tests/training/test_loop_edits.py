"""Edits to a hand-written loop, run on objects that only note what they are asked."""

import ast
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_memwatch.libraries.torch import loop_edits

FORWARDS = [
    ["loss = model(x)", "loss.backward()"],
    ["out = model(x)  # a remark", "# another", "loss = (", "    out", ")", "loss.backward()"],
    ["model(x).backward()"],
    ["x = x + 0", "loss = model(x)", "(loss / 1).backward()"],
]


class Loss:
    def __init__(self, log, divisor=1):
        self.log, self.divisor = log, divisor

    def __truediv__(self, divisor):
        return Loss(self.log, self.divisor * divisor)

    def backward(self):
        self.log.append(f"backward/{self.divisor}")


def run(code):
    log = []

    @contextmanager
    def autocast(*_):
        log.append("(")
        yield
        log.append(")")

    def noting(word):
        return lambda *_: log.append(word) or Loss(log)

    names = {
        "model": noting("forward"),
        "count": noting("count"),
        "opt": SimpleNamespace(step=noting("step"), zero_grad=noting("clear")),
        "torch": SimpleNamespace(autocast=autocast, bfloat16=None),
        "loader": [(0, 0)] * 4,
    }
    exec(code.removeprefix("import torch\n"), names)
    if "train" in names:
        names["train"]()
    return log


@st.composite
def loops(draw):
    body = [*draw(st.sampled_from(FORWARDS)), "opt.step()"]
    starts = [0, len(body) - 2, len(body)]
    body.insert(draw(st.sampled_from(starts)), "opt.zero_grad()")
    body += ["count()"] * draw(st.booleans())
    step = draw(st.sampled_from(["  ", "    ", "\t"]))
    lines = [
        f"for {draw(st.sampled_from(['x, y', '(x, y)', '[x, y]']))} in loader:",
        *(step + one for one in body),
    ]
    if draw(st.booleans()):
        lines = ["def train():", *(step + one for one in lines)]
    lines.insert(0, "before = 'é'")
    line = next(at for at, one in enumerate(lines, 1) if "backward" in one)
    return draw(st.sampled_from(["\n", "\r\n"])).join(lines), line


@given(loops())
def test_accumulating_updates_once_for_each_two_passes(loop):
    source, line = loop
    log = run(loop_edits.accumulating(source, line, 2, None))
    assert log.count("count") == run(source).count("count")
    pair = ["forward", "backward/2"] * 2
    assert [one for one in log if one != "count"] == ["clear", *[*pair, "step", "clear"] * 2]


@given(loops())
def test_autocast_covers_the_forward_pass_and_changes_nothing_else(loop):
    source, line = loop
    log = run(loop_edits.under_autocast(source, line, {"model"}, "cuda"))
    assert " ".join(log).replace("( forward )", "forward") == " ".join(run(source))
    assert log.count("(") == 4


@pytest.mark.parametrize(
    "body",
    [
        "loss.backward()\n    if i % 4:\n        opt.step()\n    opt.zero_grad()",
        "loss.backward(); opt.step(); opt.zero_grad()",
        "loss.backward()\n    opt.step()",
        "a.backward()\n    b.backward()\n    opt.step()\n    opt.zero_grad()",
        "loss.backward()\n    opt.step()\n    opt.zero_grad()\n    print('''a\n    b''')",
    ],
)
def test_a_loop_that_is_not_plain_gets_no_code(body):
    assert loop_edits.accumulating(f"for x in loader:\n    {body}", 2, 2, None) is None


def test_a_loader_that_the_loop_makes_is_resized_and_any_other_source_is_left():
    body = ":\n    model(x).backward()\n    opt.step()\n    opt.zero_grad()"
    code = loop_edits.accumulating(f"for x in tqdm(DataLoader(rows, batch_size=n)){body}", 2, 4, 8)
    assert "enumerate(tqdm(DataLoader(rows, batch_size=8)), 1)" in code
    assert loop_edits.accumulating(f"for x in X.split(32){body}", 2, 4, 8) is None


def test_an_optimizer_is_changed_where_it_is_made():
    source = "class Lit:\n  def configure(self):\n    return AdamW(\n      self.parameters(), foreach=True)"
    assert "foreach=None, fused=True" in loop_edits.fused(source, 3, "AdamW")
    lighter = loop_edits.adafactor(source, 3, "AdamW")
    assert "return torch.optim.Adafactor(self.parameters())" in lighter
    assert ast.parse(lighter).body[1].name == "Lit"
