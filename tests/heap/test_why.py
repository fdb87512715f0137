import sys
import types

import pytest


@pytest.mark.parametrize(
    ("code", "chain"),
    [
        ("splits = {'train set': [0, X]}", "splits['train set'][1]"),
        ("class Data: pass\nfd = Data(); fd.train = X", "fd.train"),
        ("class Data:\n    shared = X", "Data.shared"),
        ("top = X[:5]", "top → the array that it is a view of"),
        (
            "def make(a):\n    def inner(): return a\n    return inner\nf = make(X)",
            "f → the closure of inner()",
        ),
        ("def f(a=X): pass", "f → a default argument of f()"),
        ("import functools\nload = functools.cache(lambda: X); load();", "load → its cache"),
        ("def rows(a):\n    yield a\ng = rows(X); next(g);", "a local of rows()"),
        ("X[:3]", "Out[2] → the array that it is a view of"),
        ("def fail(a): raise ValueError\nfail(X)", "the last traceback → a local of fail()"),
    ],
)
def test_why_names_each_holder(notebook, code, chain):
    notebook.run("X = np.ones(10**6)")
    notebook.run(code, check=False)
    message = notebook.command("why X").message
    assert (
        "X: numpy.ndarray float64 (1000000,), keeps 8 MB alive.\nIt is from cell 1: X = np.ones(10**6)"
        in message
    )
    assert any(line.endswith(chain) for line in message.splitlines()), message


def test_why_searches_the_heap_for_a_librarys_reference(notebook, monkeypatch):
    notebook.run("X = np.ones(10**6)")
    library = types.ModuleType("some_library")
    library.REGISTRY = {"entry": (notebook.eval("X"),)}  # the collector tracks neither of these
    monkeypatch.setitem(sys.modules, "some_library", library)
    message = notebook.command("why X").message
    assert "  some_library.REGISTRY['entry'][0]\n" in message
    assert "can't be promised" in message
    assert (
        "8 MB of it is still held by: some_library.REGISTRY['entry'][0]" in notebook.command("free X").message
    )


def test_free_drops_only_the_outputs_that_hold_the_data(notebook):
    notebook.run("X, Y = np.ones(10**6), np.ones(10**6); alias = Y")
    for code in ("(X[:2], 1)", "Y", "1 / 0"):
        notebook.run(code, check=False)
    message = notebook.command("free X").message
    assert "Out[2]" in message
    assert "%debug" not in message
    assert notebook.eval("list(Out), Out[3] is Y is _, '_2' in globals()") == ([3], True, False)
    assert isinstance(sys.last_value, ZeroDivisionError)
    assert "still held by: alias." in notebook.command("free Y").message
    notebook.run("41 + 1")
    assert notebook.eval("_") == 42


def test_free_drops_a_traceback_that_holds_the_data(notebook):
    notebook.run("import weakref\nX = np.ones(10**6); ref = weakref.ref(X)")
    notebook.run("def fail(a): raise ValueError\nfail(X)", check=False)
    assert "%debug is gone" in notebook.command("free X").message
    assert notebook.eval("ref()") is None


def test_bare_free_spares_the_users_own_underscore(notebook):
    notebook.run("np.ones(10**6)")
    notebook.run("_ = 'mine'")
    notebook.command("free")
    assert notebook.eval("_, len(Out)") == ("mine", 0)


def test_a_scripts_globals_are_seen(notebook, tmp_path):
    (tmp_path / "prepare.py").write_text("import numpy\nA = numpy.ones(10**6, 'f4')\nB = A + 1")
    notebook.run("get_ipython().run_line_magic('run', 'prepare.py')\nimport weakref; ref = weakref.ref(A)")
    notebook.command("free A")
    assert notebook.eval("ref()") is None
    notebook.run("del B")
    [remedy] = notebook.findings()["hidden:script"].remedies
    notebook.run(remedy.code)
    assert notebook.findings() == {}


@pytest.mark.parametrize("name", ["parts[0]", "parts[-1]", "box.data"])
def test_a_deleted_item_is_not_named_as_a_holder_under_any_spelling(notebook, name):
    notebook.run("import types; X, Y = np.ones(10**6), np.ones(10**6)")
    notebook.run("parts = alias = [X]; box = same = types.SimpleNamespace(data=Y)")
    holder = "Y" if name == "box.data" else "X"
    assert f"still held by: {holder}." in notebook.command(f"free {name}").message
