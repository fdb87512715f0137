"""Which edits slim keeps. The cells run in this process, and each edit is said to save 100 MB."""

import contextlib
import io
import os
import sys
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest

from jupyter_memwatch.cli.slim_report import describe
from jupyter_memwatch.mistakes.base import Effect, Safety, Suggestion
from jupyter_memwatch.runner.clocks import Clocks
from jupyter_memwatch.runner.compare.findings import Allowed
from jupyter_memwatch.runner.describe import Describer
from jupyter_memwatch.runner.outputs import Outputs
from jupyter_memwatch.runner.trial import Trial
from jupyter_memwatch.runner.values import Store
from jupyter_memwatch.slim import search
from jupyter_memwatch.source.replace import Replacement
from jupyter_memwatch.source.script import CodeCell

DEFAULT, MARK = Allowed(), "  # edited"


@pytest.fixture
def slim(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "choose", lambda _evidence, edits: edits)

    def run(_purpose, *, sources, like, watched_lines, with_overflow):
        namespace, outputs, failure, ran = {"np": np, "os": os}, [], None, set()

        def trace(frame, *_):
            ran.add((frame.f_code.co_filename, frame.f_lineno))
            return trace if frame.f_globals is namespace else None

        for cell, source in enumerate(sources):
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                sys.settrace(trace)
                try:
                    exec(compile(source, str(cell), "exec"), namespace)
                except (NameError, MemoryError) as error:
                    failure = repr(error)
                    break
                finally:
                    sys.settrace(None)
            outputs.append([{"output_type": "stream", "name": "stdout", "text": printed.getvalue()}])
        store = Store(Path(mkdtemp(dir=tmp_path)), like.store.folders if like else ())
        describers = {name: Describer(store) for name in namespace.keys() - {"__builtins__"}}
        return Trial(
            cells=[CodeCell(source, f"cell {number}") for number, source in enumerate(sources, 1)],
            peak=10**9 - 10**8 * "".join(sources).count(MARK),
            failure=failure,
            finished=len(outputs),
            ran_out="MemoryError" in str(failure),
            outputs=Outputs.of(outputs, Clocks()),
            store=store,
            variables={
                name: (store.put_description(describer.describe(namespace[name])), describer.unreadable)
                for name, describer in describers.items()
            },
            unseen_lines=[one for one in watched_lines if (str(one[0]), one[1]) not in ran],
        )

    def slim(cells, edits, allowed=DEFAULT):
        """`edits` maps a line to its replacement and its safety. Returns those kept, and the report."""

        def propose(evidence):
            for statement in evidence.script.statements.values():
                cell, node = statement.cell, statement.node
                if (old := cell.code(node)) in edits:
                    new, safety = edits[old]
                    change = Replacement(cell.index, cell.start(node), cell.end(node), new + MARK)
                    yield Suggestion(
                        kind="",
                        text=new,
                        safety=safety,
                        at=statement,
                        replacements=[change],
                        effect=Effect(),
                    )

        result = search.Search(
            run, allowed, max_runs=12, propose=lambda evidence: list(propose(evidence))
        ).slim(cells)
        return {edit.text for edit in result.best.edits}, describe(result, allowed).text

    return slim


@pytest.mark.parametrize("guilty", range(6))
@pytest.mark.parametrize(("planted", "why"), [("v{} = -1", "changed"), ("v{} = nothing", "NameError")])
def test_the_guilty_edit_is_found_and_the_others_stay(slim, guilty, planted, why):
    edits = {f"v{at} = 1": (f"v{at} = 0 + 1", Safety(at % 4)) for at in range(6)}
    good = {new for at, (new, _) in enumerate(edits.values()) if at != guilty}
    edits[f"v{guilty} = 1"] = planted.format(guilty), Safety(guilty % 4)
    kept, report = slim(list(edits), edits)
    assert kept == good
    assert why in report.partition("Left out:")[2]


def test_an_edit_to_a_line_that_never_ran_is_left_out(slim):
    cells = ["def load(full):\n    if full:\n        return 1\n    return 2", "x = load(False)"]
    kept, report = slim(
        cells, {"return 1": ("return 7", Safety.UNSURE), "return 2": ("return +2", Safety.UNSURE)}
    )
    assert kept == {"return +2"}
    assert "was not seen to run: return 7" in report


def test_a_last_digit_is_priced_and_a_tolerance_accepts_it(slim):
    cells, edits = ["x = 0.123456", "print(x)"], {"x = 0.123456": ("x = 0.123459", Safety.CHANGES_VALUES)}
    kept, report = slim(cells, edits)
    assert not kept
    assert "0.123456 → 0.123459" in report
    assert "--tolerance 0.0001 would accept that, and save 100 MB" in report
    assert slim(cells, edits, Allowed(tolerance=0.0001))[0] == {"x = 0.123459"}


@pytest.mark.parametrize(
    "use",
    [
        "y = x + os.urandom(8).__hash__()",
        "print(x + os.urandom(8).__hash__())",
        "found = []\nfound.append((x, os.urandom(8)))",
        "class Late:\n    def get(self):\n        return x, os.urandom(8)\ny = Late().get()",
        "y = x, np.nditer(np.ones(1))",
    ],
)
def test_an_edit_whose_effect_cannot_be_compared_is_left_out(slim, use):
    edits = {"x = 1": ("x = +1", Safety.CHANGES_VALUES), "z = 2": ("z = +2", Safety.CHANGES_VALUES)}
    kept, report = slim(["noise = os.urandom(8)", "x = 1", use, "z = 2"], edits)
    assert kept == {"z = +2"}
    assert "It can affect what could not be compared" in report


def test_exact_tries_nothing_that_changes_values(slim):
    edits = {
        "x = 1": ("x = +1", Safety.CHANGES_VALUES),
        "y = 1": ("y = +1", Safety.UNSURE),
        "z = 1": ("z = 1.0", Safety.EXACT),
    }
    assert slim(list(edits), edits, Allowed(exact=True))[0] == {"y = +1"}


def test_a_notebook_that_runs_out_gets_sure_edits_until_there_is_a_run_to_compare_with(slim):
    cells = ["x = 1", "y = 2", "raise MemoryError"]
    edits = {"x = 1": ("x = 5", Safety.CHANGES_VALUES), "y = 2": ("y = +2", Safety.CHANGES_VALUES)}
    assert slim(cells, edits | {"raise MemoryError": ("pass", Safety.RUN_ALL)})[0] == {"pass", "y = +2"}
    kept, report = slim(cells, edits | {"raise MemoryError": ("pass", Safety.UNSURE)})
    assert not kept
    assert "Only a run that finishes without it could prove it." in report
