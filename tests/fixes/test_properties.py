"""Random graphs of aliases, views and containers: whatever a fix does, every name keeps its values."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.heap.slots import Slot
from tests.heap.notebook import without_headroom

PRELUDE = """
import collections, functools, sys, types, weakref
rng = np.random.default_rng(0)
Pair = collections.namedtuple("Pair", "left right")
class Box:
    def __init__(self, item): self.item = item
class Slotted:
    __slots__ = ("item",)
    def __init__(self, item): self.item = item
def boxed(item):
    array = np.empty(1, object)
    array[0] = item
    return array
def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view
"""
SOURCES = [
    "rng.random((96, 64))",
    "np.asfortranarray(rng.random((96, 64)))",
    "rng.random(96 * 64).reshape(96, 64)",
    "rng.random((8, 24, 32)).transpose(1, 0, 2).copy('K')",
    "np.frombuffer(bytearray(rng.random(6144).tobytes())).reshape(96, 64)",
    "np.arange(3e8, 3e8 + 6144).reshape(96, 64)",
]
VIEWS = [
    *("{}", "{}.T", "{}[::-1]", "{}[1::3]", "{}[..., ::-2]", "{}[:2]", "{}[None]", "{}[:0]"),
    *("read_only({})", "np.broadcast_to({0}, (2, *{0}.shape))", "{}.ravel()"),
]
# How to wrap something, and how to get it out again.
HOLDERS = [
    ("[0, {}]", "{}[1]"),
    ("{{'a key': {}}}", "{}['a key']"),
    ("({}, 1)", "{}[0]"),
    ("Pair(0, {})", "{}.right"),
    ("Box({})", "{}.item"),
    ("Slotted({})", "{}.item"),
    ("types.SimpleNamespace(item={})", "{}.item"),
    ("collections.deque([{}])", "{}[0]"),
    ("collections.OrderedDict(item={})", "{}['item']"),
    ("boxed({})", "{}[0]"),
    ("(lambda item: lambda: item)({})", "{}()"),
]
STUBBORN_HOLDERS = [("(lambda item={}: item)", "{}()"), ("functools.partial(lambda item: item, {})", "{}()")]


@st.composite
def programs(draw):
    """Code, and for each variable that it leaves an expression for the array inside."""
    lines, reads = [], {}
    for index in range(draw(st.integers(1, 7))):
        if not reads or draw(st.integers(0, 5)) == 0:
            value = draw(st.sampled_from(SOURCES))
        else:
            value = draw(st.sampled_from(list(reads.values())))
        value, read = draw(st.sampled_from(VIEWS)).format(value), "{}"
        for _ in range(draw(st.integers(0, 2))):
            wrap, unwrap = draw(st.sampled_from(HOLDERS * 3 + STUBBORN_HOLDERS))
            value, read = wrap.format(value), read.format(unwrap)
        lines.append(f"v{index} = {value}")
        reads[f"v{index}"] = read.format(f"v{index}")
    for name in draw(st.lists(st.sampled_from(list(reads)), unique=True, max_size=len(reads) - 1)):
        lines.append(f"del {name}")
        del reads[name]
    shown = draw(st.sampled_from(["", *reads.values()]))
    return "\n".join([*lines, shown]), reads


def state(notebook, reads):
    """It keeps copies and addresses, since a reference to an array would block the fix."""
    arrays = {name: notebook.eval(read) for name, read in reads.items()}
    values = {name: np.array(array) for name, array in arrays.items()}
    sharing = {(a, b) for a in arrays for b in arrays if a < b and np.shares_memory(arrays[a], arrays[b])}
    aliases = {(a, b) for a in arrays for b in arrays if arrays[a] is arrays[b]}
    places = {name: (array.ctypes.data, array.flags.writeable) for name, array in arrays.items()}
    return values, sharing, aliases, places


@pytest.mark.parametrize(
    "fix",
    [
        "float32",
        "free",
        *(
            pytest.param(fix, marks=pytest.mark.thorough)
            for fix in ("float32 with no headroom", "compact", "spill")
        ),
    ],
)
def test_every_name_keeps_its_values(notebook, monkeypatch, fix):
    if "headroom" in fix:
        without_headroom(monkeypatch)
    monkeypatch.setattr("jupyter_memwatch.fixes.spill._IN_RAM", ())
    command, outcomes = fix.split()[0], []

    @settings(max_examples=100, suppress_health_check=list(HealthCheck))
    @given(programs(), st.data())
    def check(program, data):
        (code, reads), _ = program, notebook.restart()
        notebook.run(PRELUDE + code)
        target = data.draw(st.sampled_from(list(reads)))
        values, sharing, aliases, places = state(notebook, reads)
        try:
            notebook.command(f"{command} {target}")
        except Refusal:
            outcomes.append(False)
            after = state(notebook, reads)
            assert after[1:] == (sharing, aliases, places)
            assert all(np.array_equal(after[0][name], values[name]) for name in reads)
            return
        outcomes.append(True)
        if command == "free":
            assert target not in notebook.shell.user_ns
            reads = {name: read for name, read in reads.items() if name != target}
        new_values, new_sharing, new_aliases, new_places = state(notebook, reads)
        for name, new in new_values.items():
            assert np.array_equal(new, values[name].astype(new.dtype))
            assert new.dtype == "float64" or (command == "float32" and not (values[name] > 1).any())
            assert new_places[name][1] == places[name][1]
        assert command != "float32" or new_values[target].dtype == "float32"
        assert command == "free" or new_aliases == aliases
        assert command in ("free", "compact") or new_sharing == sharing

    check()
    assert outcomes.count(True) >= 10
    assert command == "free" or False in outcomes


@pytest.mark.parametrize("failing_write", range(4))
@pytest.mark.parametrize("has_headroom", [True, False])
def test_a_failure_half_way_is_rolled_back(notebook, monkeypatch, failing_write, has_headroom):
    notebook.run("X = np.random.rand(10**5); total = X.sum(); d = {'a': X[::2], 'b': (X, 1)}; Y = X")
    if not has_headroom:
        without_headroom(monkeypatch)
    write, count = Slot.set, iter(range(99))

    def set_or_fail(slot, value):
        if next(count) == failing_write:
            raise MemoryError
        write(slot, value)

    monkeypatch.setattr(Slot, "set", set_or_fail)
    assert "Nothing was changed" in notebook.refusal("float32 X")
    assert notebook.eval("X is Y is d['b'][0] is d['a'].base and X.dtype == 'float64' and X.sum() == total")


def test_a_reference_that_the_plan_missed_still_keeps_its_values(notebook, monkeypatch):
    without_headroom(monkeypatch)
    notebook.run("X = np.full(10**6, 0.5)")
    late = []
    monkeypatch.setattr(
        "jupyter_memwatch.libraries.float32_notes", lambda: late.append(notebook.eval("X[::2]")) or []
    )
    notebook.command("float32 X")
    assert (late[0] == 0.5).all()
    assert notebook.eval("(X == 0.5).all() and X.dtype == 'float32'")
