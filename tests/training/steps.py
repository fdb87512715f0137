"""Checks of a training step's parts and remedies, in RAM or on a GPU."""

import re

import pytest

from jupyter_memwatch.text import parse_size

PARTS = ("weights", "gradients", "optimizer", "activations", "temporaries")


def last_run(kernel):
    return [run for run in kernel.last_cell()["runs"] if run["kind"] == "fit"][-1]


def parts_total(parts):
    return sum(parts[name] or 0 for name in PARTS) + parts["_view"]["other"] + parts["_view"]["unsplit"]


def promise_of(remedy):
    return parse_size(re.search(r"about ([\d.]+ \w+) less", remedy["text"])[1], None)


def check_remedies(kernel, setup, loop, expected, peak_of, *, again=None, remedies=None):
    """Run each remedy's code after `setup`, and compare its saving with its promise. Return both, by remedy.

    `expected` has a word from each one's code. Code that has no loop of its own is followed by `again`.
    `remedies` are from another kernel's card.
    """
    kernel.run(setup)
    before = peak_of(loop)
    (card,) = kernel.findings("step")
    remedies = [one for one in remedies or card["remedies"] if one["code"]]
    found = {}
    for word in expected:
        (remedy,) = [one for one in remedies if word in one["code"]]
        remedies.remove(remedy)
        kernel.run(setup)
        code = remedy["code"]
        if "backward()" not in code:
            kernel.run(code)
            code = again or loop
        found[word] = {"promised": promise_of(remedy), "saved": before - peak_of(code)}
    assert not remedies, remedies
    saved, promised = ({word: one[key] for word, one in found.items()} for key in ("saved", "promised"))
    assert saved == pytest.approx(promised, rel=0.1, abs=16 * 2**20), found
    return found
