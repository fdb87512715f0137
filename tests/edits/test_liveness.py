"""Deleting every name at its end, all at once, changes nothing that a notebook shows."""

import pytest

from jupyter_memwatch.mistakes import propose
from jupyter_memwatch.mistakes.base import Effect
from jupyter_memwatch.mistakes.base import edited as applied
from jupyter_memwatch.mistakes.evidence import Evidence
from jupyter_memwatch.mistakes.general import unused
from jupyter_memwatch.source.script import CodeCell, Script
from tests.edits import programs
from tests.edits.shell import shown


@pytest.fixture
def with_dels(monkeypatch):
    """Gives the cells with every `del` that liveness allows, however small the values are."""
    monkeypatch.setattr(unused, "_effect", lambda *_: Effect())

    def edit(*cells, only=None):
        cells = [cell if isinstance(cell, CodeCell) else CodeCell(cell) for cell in cells]
        edits = propose(Evidence(Script(cells), []))
        chosen = [one for one in edits if only is None or one.replacements[0].deletes in only]
        return applied([cell.source for cell in cells], chosen)

    return edit


@pytest.mark.thorough
def test_random_notebooks_show_the_same(with_dels):
    deletions = 0
    for seed in range(120):
        cells = programs.notebook(seed)
        edited = with_dels(*cells)
        deletions += "".join(edited).count("del ")
        assert shown(edited) == shown(cells), (seed, edited)
        assert with_dels(*edited) == edited, (seed, edited)
    assert deletions > 400


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["X = f()\ng(X)  # why\n\n# next\nh = 1"], ["X = f()\ng(X)  # why\ndel X\n\n# next\nh = 1"]),
        (["X = f()", "X.shape", "# next\nh = 1"], ["X = f()", "X.shape", "# next\ndel X\nh = 1"]),
        (["X = f()", "g(X);"], ["X = f()", "g(X);\ndel X"]),
        (["X = f(); Y = f()\né = g(X, Y); h = 1"], ["X = f(); Y = f()\né = g(X, Y); h = 1\ndel X, Y"]),
        (["X = f()\r\nh = g(X)\r\n"], ["X = f()\r\nh = g(X)\r\ndel X\r\n"]),
        (["\n%%time\nX = f()\nh = g(X)"], ["\n%%time\nX = f()\nh = g(X)\ndel X"]),
        (["!ls \\\n -l\n%time X = f()\nh = g(X)"], ["!ls \\\n -l\n%time X = f()\nh = g(X)\ndel X"]),
        (["X = f()\nh = g(X)\nX = f()\nX"], ["X = f()\nh = g(X)\ndel X\nX = f()\nX"]),
        (["for p in ps:\n\tX = f(p)\n\tg(X)"], ["for p in ps:\n\tX = f(p)\n\tg(X)\n\tdel X"]),
        (
            ["def f():\n  X = g()\n  h = X + 1\n  return h"],
            ["def f():\n  X = g()\n  h = X + 1\n  del X\n  return h"],
        ),
        (
            ["X = f()\nh = 'a' in sys.modules and net.modules(X)"],
            ["X = f()\nh = 'a' in sys.modules and net.modules(X)\ndel X"],
        ),
        (["X = f('X.csv')\nprint('X', d['X'], X)"], ["X = f('X.csv')\nprint('X', d['X'], X)\ndel X"]),
        (["X = f()\nh = sum(X[i] for i in r)"], ["X = f()\nh = sum(X[i] for i in r)\ndel X"]),
    ],
)
def test_where_the_del_goes(with_dels, before, after):
    assert with_dels(*before, only="XY") == after


@pytest.mark.parametrize(
    "later",
    [
        "q = 'select * from X'",
        "%%sql\nselect * from X",
        "!echo {X}",
        "%run -i other.py",
        "X?",
        "g = lambda: X",
        "def g():\n    return X\ng()",
        "df.query(f'a < @X{year}')",
        "q = 'a < @X' + year\ndf.query(q)",
        "getattr(sys.modules[__name__], name)",
        "from sys import modules",
        "importlib.import_module(__name__)",
        "shell = get_ipython()",
        "get_ipython().run_cell(text)",
        "space = get_ipython().user_ns",
        "evaluate = eval",
        "frame = sys._getframe()",
        "!echo {vars()[name]}",
        "address = id(X)",
        "import weakref",
        "class A:\n    def __del__(self): pass",
        "@cache\ndef g():\n    return X",
        "def g():\n    yield X",
        "def g():\n    return X\nm.apply(g)",
        "class A:\n    def g(self):\n        return X",
        "space = globals()",
        "import __main__",
        "pointer = X.ctypes.data",
        "r = weakref.ref(X)",
        pytest.param("g = X" + " + 1" * 900, id="deep"),
        "def g(:\n    X",
    ],
)
def test_what_may_use_a_name_at_any_time_keeps_it(with_dels, later):
    cells = ["X = f()", later, "h = 1"]
    assert with_dels(*cells, only="X") == cells


@pytest.mark.parametrize(
    "use", ["h = globals()[name]", "h = vars().get(name)", "h = sorted(globals())", "h = name in vars()"]
)
def test_a_lookup_by_name_is_a_use_of_every_name_at_that_line(with_dels, use):
    assert with_dels("X = f()", use, only="X") == ["X = f()", use]


def test_a_name_that_is_compared_with_the_modules_name_is_used(with_dels):
    assert with_dels("X = f()", "h = __name__ == X", only="X") == ["X = f()", "h = __name__ == X\ndel X"]


@pytest.mark.parametrize(
    "making", ["if c:\n    X = f()\n    X", "for X in xs: pass", "try: X = f()\nexcept E: pass"]
)
def test_a_name_that_may_be_unbound_is_not_deleted(with_dels, making):
    assert with_dels(making, "h = c and X", "i = 1", only="X") == [making, "h = c and X", "i = 1"]


def test_nothing_is_sure_in_a_cell_that_is_expected_to_raise(with_dels):
    cells = [CodeCell("X = f()"), CodeCell("fail()\nX = g()", may_stop=True), CodeCell("h = X + 1")]
    assert with_dels(*cells, only="X") == ["X = f()", "fail()\nX = g()", "h = X + 1\ndel X"]
