"""What each variable keeps alive, and what deleting it would give back."""

import sys
import tracemalloc

import pytest

MB = 10**6


def sizes(notebook):
    """Kept alive and reclaimable, in whole MB."""
    rounded = lambda size: None if size is None else round(size / MB)  # noqa: E731
    found = notebook.variables().values()
    return {one.name: (rounded(one.bytes), rounded(one.reclaimable)) for one in found if one.bytes >= MB / 2}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("a = np.ones(10**6)", {"a": (8, 8)}),
        ("a = b = np.ones(10**6)", {"a": (8, 0), "b": (8, 0)}),
        ("a = np.ones(10**6)[::-1000]", {"a": (8, 8)}),
        ("a = np.ones(10**6); d = {'k': [a, a.T, a[5:]]}", {"a": (8, 0), "d": (8, 0)}),
        ("a = np.broadcast_to(np.ones(10**6), (50, 10**6))", {"a": (8, 8)}),
        ("a = np.lib.stride_tricks.sliding_window_view(np.ones(10**6), 99)", {"a": (8, 8)}),
        ("a = np.zeros(10**8)", {}),
        ("a = np.lib.format.open_memmap('m.npy', 'w+', 'f8', (10**6,)); a[:] = 1", {}),
        ("a = np.empty(2, object); a[:] = np.ones(10**6), np.ones(10**6 // 2)", {"a": (12, 12)}),
        ("a = np.ma.masked_array(np.ones(10**6), np.ones(10**6, bool))", {"a": (9, 9)}),
        ("b = bytearray(b'x') * 8 * 10**6; a = np.frombuffer(b)", {"a": (8, 0), "b": (8, 0)}),
        ("import pickle; a = pickle.loads(pickle.dumps(np.ones(10**6)))", {"a": (8, 8)}),
        ("a = 'x' * 8 * 10**6", {"a": (8, 8)}),
        ("a = np.ones(10**6); a", {"a": (8, 8)}),
        ("a = np.ones(10**6); (a[:3], 1)", {"a": (8, 8)}),
        ("f = (lambda big: lambda: big)(np.ones(10**6))", {"f": (8, 8)}),
        ("g = (x for x in [np.ones(10**6)])", {"g": (8, 8)}),
        ("a = [np.ones(10**6)]; a.append(a)", {"a": (8, 8)}),
        ("a = [np.ones(10**6)] * 100_000", {"a": (9, None)}),
        ("a = [str(i) for i in range(999)] + [np.ones(10**6)]", {"a": (8, 8)}),
        ("_, n = np.ones(10**6), 1", {"_": (8, 8)}),
    ],
)
def test_a_buffer_counts_once_and_only_if_it_is_in_ram(notebook, code, expected):
    notebook.run(code)
    assert sizes(notebook) == expected


def test_a_holder_that_cant_be_seen_means_no_promise(notebook, monkeypatch):
    notebook.run("a = np.random.rand(10**6)")
    monkeypatch.setattr(sys, "stash", notebook.eval("a[:5]"), raising=False)
    assert sizes(notebook) == {"a": (8, None)}
    assert [fix.bytes for fix in notebook.findings()["float64:a"].fixes] == [None]


@pytest.mark.parametrize(
    "expression",
    [
        "[i * 0.5 for i in range(300_000)]",
        "[{'id': f'row-{i}', 'score': i * 0.5} for i in range(50_000)]",
        "{f'key {i}': (i * 0.5, [i * 0.25]) for i in range(50_000)}",
        "[[i * 0.5 for i in range(300)] for _ in range(1000)]",
        "[np.ones(300) for _ in range(8000)] + [np.ones(10**6)]",
        "list(np.ones((8000, 300)))",
        "np.array([f'text number {i}' for i in range(200_000)], object)",
    ],
)
def test_samples_agree_with_tracemalloc(notebook, expression):
    tracemalloc.start()
    notebook.shell.user_ns["big"] = notebook.eval(expression)
    truth = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    variable = notebook.variables()["big"]
    assert variable.estimated
    assert variable.bytes == pytest.approx(truth, rel=0.25)  # tracemalloc leaves out the allocator's rounding


TRAPS = """
calls = []
def trap(*args):
    if armed:
        calls.append(__import__("traceback").format_stack()[-2])
    raise AssertionError
armed = False
HOOKS = "repr str len iter getitem setitem getattr eq bool sizeof array reversed contains dir format".split()
class Meta(type):
    def __getattribute__(cls, name):
        return trap() if armed else type.__getattribute__(cls, name)
    def __hash__(cls):
        return trap() if armed else id(cls)
    def __eq__(cls, other):
        return trap() if armed else cls is other
    __repr__ = trap
def trapped(base):
    def getattribute(self, name):
        return trap() if armed else base.__getattribute__(self, name)
    names = {f"__{name}__": trap for name in HOOKS if name != "getattr"}
    names |= dict.fromkeys(["keys", "values", "items"], trap)
    names |= dict.fromkeys("__class__ __dict__ nbytes shape base dtype size".split(), property(trap))
    names |= {"__getattribute__": getattribute, "__hash__": lambda self: trap() if armed else -9}
    return Meta("Trapped", (base,), names)
plain = trapped(object)()
plain.data = np.random.rand(10**6)
plain.me = plain
as_list = trapped(list)([plain, *range(500)])
as_dict = trapped(dict)({trapped(object)(): np.random.rand(10**6), **dict.fromkeys(range(500))})
as_tuple, as_set = trapped(tuple)([np.random.rand(10**6)]), trapped(set)(range(500))
as_text, as_number = trapped(str)("x" * 10**6), trapped(int)(5)
as_array = np.ndarray.__new__(trapped(np.ndarray), (10**6,))
np.ndarray.fill(as_array, 1)
many = [trapped(object)() for _ in range(60)] * 3 + [plain] * 99
armed = True
"""


def test_no_code_of_the_users_runs(notebook):
    notebook.run(TRAPS)
    try:
        assert sizes(notebook).keys() >= {"plain", "as_list", "as_dict", "as_tuple", "as_text", "as_array"}
        assert "float64:plain.data" in notebook.findings()
        for name in ("plain", "plain.data", "as_list[0]", "as_dict", "as_array", "as_number", "many"):
            assert notebook.command(f"why {name}").message.startswith(name)
        notebook.command("float32 plain as_tuple")
        notebook.command("free as_list[0] as_array")
    finally:
        notebook.shell.user_ns["armed"] = False
    assert notebook.eval("calls") == []
    assert notebook.eval("plain.data.dtype") == "float32"


def test_deep_nesting(notebook):
    notebook.run("""
        deep = [np.random.rand(10**6)]
        for _ in range(100_000):
            deep = [deep]
    """)
    assert notebook.variables()["deep"].bytes > MB
    assert "Held by:\n  deep" in notebook.command("why deep").message
    notebook.command("free deep")
    assert "deep" not in notebook.shell.user_ns


def test_a_deep_nest_of_tuples_is_rebuilt(notebook):
    notebook.run("""
        X = deep = np.random.rand(10**6)
        for _ in range(20_000):
            deep = (deep,)
    """)
    notebook.command("float32 X")
    notebook.run("while type(deep) is tuple: deep, = deep")
    assert notebook.eval("deep is X and X.dtype == 'float32'")


def test_ten_million_items_are_sampled(notebook):
    notebook.run("long = [0.5] * 10**7")
    [variable] = notebook.advisor.variables.listed
    assert variable.estimated
    assert variable.bytes == pytest.approx(80 * MB, rel=0.01)


def test_a_scan_keeps_no_reference_and_collects_no_garbage(notebook):
    notebook.run("""
        import gc, sys, weakref
        class Cycle:
            pass
        a = np.random.rand(10**6)
        many = [[i] for i in range(400)]
    """)
    count = notebook.eval("sys.getrefcount(a), [stats['collections'] for stats in gc.get_stats()]")
    notebook.eval("gc.collect(0)")
    notebook.advisor.rescan()
    after = notebook.eval("sys.getrefcount(a), [stats['collections'] for stats in gc.get_stats()]")
    assert after[0] == count[0]
    assert after[1][1:] == count[1][1:]
    assert notebook.eval("weakref.getweakrefcount(a), gc.isenabled()") == (0, True)


def test_a_free_threaded_python_is_not_counted_on_to_return_small_objects(notebook, monkeypatch):
    notebook.run("rows = [str(i) for i in range(100_000)]; a = np.ones(10**6)")
    assert sizes(notebook)["rows"][1]
    monkeypatch.setattr("jupyter_memwatch.probes.malloc.IS_FREE_THREADED", True)
    assert (sizes(notebook)["rows"][1], sizes(notebook)["a"][1]) == (None, 8)
    assert "free-threaded Python may keep" in notebook.command("free rows").message


def test_a_class_that_was_sized_can_still_be_freed(notebook):
    notebook.run("import gc, weakref\nclass Box: pass\nbox = Box(); box.data = np.ones(10**6)")
    assert sizes(notebook) == {"box": (8, 8)}
    notebook.run("alive = weakref.ref(Box); del Box, box")
    notebook.run("gc.collect();")
    assert notebook.eval("alive()") is None
