"""Every sure edit that is proposed, useful or not, leaves a random notebook's output as it was."""

import random
import re
from collections import Counter

from jupyter_memwatch.mistakes import propose
from jupyter_memwatch.mistakes.base import Safety
from jupyter_memwatch.mistakes.base import edited as applied
from jupyter_memwatch.peaks.steps import LARGE
from tests.edits import programs, shell
from tests.edits.recording import Recording

ROOT = programs.__file__.removesuffix("tests/edits/programs.py")
SIZE = LARGE // 7
SUBSETS = 3


def check(kernel, seeds):
    """Return how many edits were tried, by kind and by safety."""
    kernel.run(f"import sys, builtins; sys.path.append({ROOT!r})")
    kernel.run("from tests.edits.programs import lookup; builtins.lookup = lookup")
    recording, tried = Recording(kernel), Counter()
    for seed in seeds:
        sources = [cell.strip("\n") for cell in programs.notebook(seed, size=SIZE, statements=10)]
        results, evidence = recording.run(sources)
        proposed = sorted(propose(evidence), key=lambda edit: edit.kind == "del")
        sure = [edit for edit in proposed if edit.safety <= Safety.RUN_ALL]
        edited = applied(sources, compatible(sure))
        assert shown(recording.run(edited)[0]) == shown(results), (seed, edited)
        check_subsets_and_reruns(sources, sure, random.Random(seed))
        tried.update(key for edit in compatible(sure) for key in (edit.kind, edit.safety))
    kernel.snapshot()
    return tried


def check_subsets_and_reruns(sources, sure, chance):
    """Run any of the edits from top to bottom, and the exact ones with each cell again afterwards."""
    exact = [edit for edit in sure if edit.exact]
    for _ in range(SUBSETS):
        edited = applied(sources, compatible(chance.sample(sure, chance.randint(0, len(sure)))))
        assert quickly(edited, []) == quickly(sources, []), edited
        again = chance.sample(range(1, len(sources)), len(sources) - 1)
        edited = applied(sources, compatible(chance.sample(exact, len(exact))))
        assert quickly(edited, again) == quickly(sources, again), (edited, again)


def quickly(cells, again):
    return shell.shown([cells[0].replace(str(SIZE), "64"), *cells[1:], *(cells[at] for at in again)])


def compatible(edits):
    chosen = []
    for edit in edits:
        if not any(map(edit.conflicts_with, chosen)):
            chosen.append(edit)
    return chosen


def shown(results):
    return [re.sub(r"(CPU times|Wall time): .*\n", "", result.text) for result in results]


def test_random_notebooks_show_the_same(kernel):
    tried = check(kernel, range(12))
    assert tried["del"] > 10
    assert tried["in-place"] > 3
    assert tried[Safety.EXACT] > 10
    assert tried[Safety.RUN_ALL] > 10
