"""Frames, which are changed through pandas' private API. This file runs under pandas 2 as well as 3."""

import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jupyter_memwatch.errors import Refusal
from tests.fixes.kernels import click, finding, is_close, limit_leaving, peak_of, refusal, returned, settle
from tests.heap.notebook import without_headroom
from tests.support.kernel import MB

pytestmark = pytest.mark.thorough

PRELUDE = """
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
def load(rows=2_000_000):
    return pd.DataFrame(np.random.default_rng(0).random((rows, 16)), columns=list("abcdefghijklmnop")).copy()
"""


@pytest.fixture(scope="module")
def shared_kernel(start_shared_kernel):
    return start_shared_kernel("%memwatch on")


@pytest.fixture
def nb(shared_kernel):
    shared_kernel.run(f"%reset -f\n{PRELUDE}\n%memwatch free")
    return shared_kernel


def test_safe_columns_are_converted_and_the_others_leave_the_old_block(nb):
    nb.run("table = load(); table.loc[:, 'c'] = np.arange(3e8, 3e8 + len(table)); alias = table")
    found = finding(nb, "float64", "alias")
    assert "stay as they are: 'c'" in found["message"]
    outcome = click(nb, found, 120)
    assert (
        nb.eval("[str(dtype) for dtype in table.dtypes]") == ["float32"] * 2 + ["float64"] + ["float32"] * 13
    )
    assert nb.eval("table.c.nunique() == len(table) and table.p.equals(load().p.astype('float32'))")
    nb.run(f"alias = load(100); alias['c'] += 3e8\n{outcome['code']}")
    assert nb.eval("alias.dtypes.equals(table.dtypes)")


@pytest.mark.skipif(sys.platform != "linux", reason="releases pages with Linux's madvise")
@pytest.mark.parametrize("ids", ["", "table.loc[:, 'c'] = np.arange(3e8, 3e8 + len(table))"])
def test_a_frame_converts_with_no_headroom(nb, ids):
    nb.run(f"table = load()\n{ids}\ncolumn = table['d']\n%memwatch free")
    nb.run(f"import os; os.environ['MEM_LIMIT'] = '{limit_leaving(nb, 60 * MB)}'")
    try:
        extra, given_back, _ = peak_of(nb, "%memwatch float32 table")
    finally:
        nb.run("del os.environ['MEM_LIMIT']")
    assert extra < 24 * MB
    assert is_close(given_back, 124 * MB)
    assert nb.eval("column.equals(load().d.astype('float32')) and table.p.equals(load().p.astype('float32'))")


def test_ids_that_are_float64_because_one_is_missing(nb):
    nb.run("orders = pd.DataFrame({'customer': np.arange(3e8, 3.05e8)}); orders.loc[0, 'customer'] = np.nan")
    assert finding(nb, "float64", "orders")["fixes"] == []
    assert '"digits" test' in refusal(nb, "%memwatch float32 orders")
    assert nb.eval("orders.customer.nunique()") == 4_999_999


@pytest.mark.parametrize(
    ("kept", "megabytes"),
    [
        ("load().iloc[:1000]", 256),
        ("load()['a']", 240),
        ("load().iloc[:, :4]", 192),
        (
            "pd.Series(pd.array(np.arange(10**7)), pd.date_range('2020', periods=10**7, freq='s'))[:9]",
            170,
        ),
        ("pd.DataFrame({'n': np.ones(10**7, 'i1')}, index=rng.integers(9, size=10**7))[:9]", 90),
        ("pd.Series(np.arange(3 * 10**6) + 10**15).astype('string[pyarrow]')[:9]", 72),
    ],
)
def test_a_part_that_pins_the_whole(nb, kept, megabytes):
    nb.run(f"part = {kept}; before = part.iloc[:5].to_csv()")
    click(nb, finding(nb, "pinned", "part"), megabytes)
    assert nb.eval("part.iloc[:5].to_csv() == before")


@pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2 copies the columns that it doesn't convert")
def test_the_column_that_astype_left_behind(nb):
    nb.run("table = load()\ntable = table.astype({c: 'float32' for c in table.columns[1:]})")
    click(nb, finding(nb, "pinned", "table"), 240)
    assert nb.eval("table.a.equals(load().a)")


def test_sorted_copies_that_were_only_looked_at(nb):
    nb.run("table = load(750_000)")
    for shown in ("sort_values('a')", "sort_values('c')[:5]", "sort_values('d');"):
        nb.run(f"table.{shown}")
    found = finding(nb, "hidden")
    assert len(found["names"]) == 2
    click(nb, found, 204)


def test_what_arrows_pool_keeps_after_read_parquet(nb):
    nb.run("load(1_500_000).to_parquet('t.parquet')\n%memwatch free")
    nb.run("table = pd.read_parquet('t.parquet')")
    click(nb, finding(nb, "float64", "table"), 96)
    nb.run("del table")
    settle(nb)
    nb.run("table = pd.read_parquet('t.parquet')")
    nb.run("del table")
    found = finding(nb, "allocator")
    assert ("Arrow's pool" in found["message"], found["fixes"][0]["bytes"]) == (True, None)
    assert returned(nb, found["fixes"][0]["command"]) > 190
    assert nb.findings("allocator") == []


def test_wide_integers_in_a_frame(notebook):
    notebook.run(
        "import pandas as pd\nt = pd.DataFrame({'age': np.arange(10**6) % 90, 'share': np.float32(1.5)})"
    )
    notebook.run(notebook.findings()["wide-int:t"].remedies[0].code)
    assert notebook.eval("list(map(str, t.dtypes))") == ["int8", "float32"]


def test_a_frame_gets_the_type_that_its_card_names(notebook):
    notebook.run("import pandas as pd\nt = pd.DataFrame({'level': np.arange(10**6) % 200})")
    found = notebook.findings()["wide-int:t"]
    notebook.run(found.remedies[0].code)
    assert f"As {notebook.eval('str(t.level.dtype)')} it would take 6 MB less" in found.message


def test_ids_do_not_hide_small_integers_and_other_data_does_not_wrap(notebook):
    notebook.run("import pandas as pd")
    notebook.run("t = pd.DataFrame({'age': np.arange(10**6) % 90, 'year': 2020, 'id': 2**40})")
    found = notebook.findings()["wide-int:t"]
    assert "16 MB of int64, and a sample of it runs only from 0 to 2,020" in found.message
    notebook.run(found.remedies[0].code)
    assert notebook.eval("list(map(str, t.dtypes))") == ["int8", "int16", "int64"]
    assert notebook.variables()["t"].bytes == pytest.approx(11 * MB, rel=0.1)
    notebook.run(f"t = pd.DataFrame({{'age': [128]}})\n{found.remedies[0].code}")
    assert notebook.eval("t.age.tolist()") == [128]


@pytest.mark.parametrize("holder", ["t.attrs['raw'] = t.to_numpy()", "array = t['a'].array"])
def test_a_holder_inside_pandas_that_cant_follow(notebook, monkeypatch, holder):
    without_headroom(monkeypatch)
    notebook.run(f"{PRELUDE}\nt = load(9999)\n{holder}")
    assert "holds it too" in notebook.refusal("float32 t")
    assert notebook.eval("t.equals(load(9999))")


FRAMES = [
    "pd.DataFrame(values, columns=list('abcdef')).copy()",
    "pd.DataFrame(values, columns=list('abcdef'), copy=False)",
    "pd.DataFrame(dict(zip('abcdef', values.T.copy())))",
    "pd.DataFrame(values, columns=list('abcdef')).assign(text='x', count=1)",
    "pd.concat([pd.DataFrame(values, columns=list('abcdef'))] * 2, ignore_index=True)",
]
PARTS = [
    *(
        "t",
        "t['a']",
        "t['d']",
        "t.iloc[:7]",
        "t.iloc[::-3]",
        "t.iloc[:, 1:5]",
        "t.iloc[:, ::-2]",
        "t.iloc[5]",
    ),
    *(
        "t.iloc[:1]",
        "t.iloc[:0]",
        "t.copy(deep=False)",
        "t.rename(columns=str.upper)",
        "t.set_index('b')",
        "t.T",
    ),
    *(
        "t.drop(columns=['c'])",
        "t['e'].to_numpy()",
        "t.iloc[:, :6].to_numpy()",
        "t.reset_index()",
        "t[['f']]",
    ),
]


def as_frame(thing):
    return pd.DataFrame(thing).copy(deep=True).set_axis(pd.DataFrame(thing).index.copy(deep=True))


def assert_same_but_for_rounding(new, old):
    assert new.index.equals(old.index)
    assert new.columns.equals(old.columns)
    for index in range(min(8, new.shape[1])):
        column = new.iloc[:, index]
        assert column.equals(old.iloc[:, index].astype(column.dtype))
        assert column.dtype != "float32" or not (column > 1e8).any()


@pytest.mark.parametrize("fix", ["float32", "float32 with no headroom", "compact"])
def test_every_frame_keeps_its_values(notebook, monkeypatch, fix):
    if "headroom" in fix:
        without_headroom(monkeypatch)
    command, outcomes = fix.split()[0], []

    @settings(max_examples=100, suppress_health_check=list(HealthCheck))
    @given(
        st.sampled_from(FRAMES),
        st.sets(st.integers(0, 5), max_size=3),
        st.lists(st.sampled_from(PARTS), min_size=1, max_size=4),
        st.booleans(),
    )
    def check(frame, id_columns, parts, keep_frame):
        notebook.restart()
        notebook.run(f"""
            import pandas as pd
            values = np.random.default_rng(0).random((600, 6))
            values[:, {sorted(id_columns)}] = np.arange(3e8, 3e8 + 600)[:, None]
            t = {frame}
            parts = [{", ".join(parts)}]
            del values
            {"parts.append(t)" * keep_frame}
            del t
        """)
        before = [as_frame(part) for part in notebook.eval("parts")]
        try:
            notebook.command(f"{command} parts")
            outcomes.append(True)
        except Refusal:
            outcomes.append(False)
            assert all(
                as_frame(new).equals(old) for new, old in zip(notebook.eval("parts"), before, strict=True)
            )
        for new, old in zip(notebook.eval("parts"), before, strict=True):
            assert_same_but_for_rounding(as_frame(new), old)

    check()
    assert outcomes.count(True) >= 5


@pytest.mark.parametrize("ids", ["", "t.loc[:, 'a'] = np.arange(3e8, 3e8 + 999)"])
def test_writes_reach_what_they_reached_before(notebook, ids):
    results = []
    for convert in (False, True):
        notebook.run(f"{PRELUDE}\nt = load(999)\n{ids}\nshallow, column = t.copy(deep=False), t['c']")
        if convert:
            notebook.command("float32 t")
        notebook.run("t.iloc[0, 2] = 7")
        results.append(notebook.eval("[t.c[0] == 7, shallow.c[0] == 7, column[0] == 7]"))
    assert results[0] == results[1]
    assert notebook.eval("column.dtype") == np.float32


def test_a_short_scan_of_many_blocks_promises_the_whole_gain_or_nothing(notebook):
    notebook.run("import pandas as pd")
    notebook.run("t = pd.concat([pd.Series(np.random.rand(100_000)) for _ in range(120)], axis=1)")
    [short] = [finding for finding in notebook.advisor.findings.open if finding.kind == "float64"]
    assert short.fixes[0].bytes in (None, pytest.approx(48 * MB, rel=0.1))
    assert notebook.findings()["float64:t"].fixes[0].bytes == pytest.approx(48 * MB, rel=0.1)


MIXED = """
import pandas as pd
def mixed(rows=100_000, key="id"):
    columns = {key: 3e8 + np.arange(rows), **{name: np.random.rand(rows) for name in "abcd"}}
    return pd.DataFrame(columns)
def apart(table):  # a block for each column, as read_csv can leave them
    return pd.concat([table[name].copy() for name in table], axis=1)
"""


@pytest.mark.parametrize(
    ("made", "frames"),
    [
        ("apart(mixed())", "[data]"),
        ("mixed(key=pd.Timestamp(0))", "[data]"),
        ("mixed(); groups = data.groupby(data.index % 9); groups.first()", "[data]"),
        ("[mixed(), apart(mixed(key='time'))]", "data"),
    ],
)
def test_the_permanent_code_leaves_the_columns_that_the_fix_left(notebook, made, frames):
    notebook.run(f"{MIXED}\ndata = {made};")
    code = notebook.command("float32 data").code
    dtypes = f"[list(map(str, frame.dtypes)) for frame in {frames}]"
    converted = notebook.eval(dtypes)
    assert converted[-1] == ["float64"] + ["float32"] * 4
    notebook.run(f"data = {made};\n{code}")
    assert notebook.eval(dtypes) == converted


def test_a_damaged_column_with_a_block_of_its_own_is_named(notebook):
    notebook.run(f"{MIXED}\ntable = apart(mixed())")
    assert "stay as they are: 'id'." in notebook.findings()["float64:table"].message
    expected = "Kept 'id' as float64" if pd.__version__ < "3" else "Left 'id' of table as it is"
    assert expected in notebook.command("float32 table").message  # pandas 2 has merged the blocks


@pytest.mark.parametrize(
    ("made", "megabytes"),
    [
        (
            "[pd.DataFrame(np.random.rand(50_000, 4) + 3e8 * (i > 2) * np.tri(4)[2]) for i in range(9)]",
            3.6,
        ),
        ("{i: np.random.rand(200_000) + 3e8 * (i > 3) for i in range(10)}", 3.2),
    ],
)
def test_the_first_few_of_unlike_parts_dont_vouch_for_the_rest(notebook, made, megabytes):
    notebook.run(f"import pandas as pd\ndata = {made}")
    assert notebook.findings()["float64:data"].fixes[0].bytes == pytest.approx(megabytes * MB, rel=0.1)


@pytest.mark.parametrize(
    "code",
    [
        "table = pd.DataFrame(np.random.rand(100_000, 8)).copy(); column = table[0].values",
        "a, b = (pd.DataFrame(np.random.rand(100_000, 4)) for _ in 'ab'); table = pd.concat([a, b], axis=1)",
    ],
)
@pytest.mark.parametrize("last_read", ["table", "a", "b"])  # the walk starts there
def test_a_finding_names_the_frame_and_not_its_parts(notebook, code, last_read):
    notebook.run(f"import pandas as pd\na = b = 0\n{code}")
    notebook.run(f"id({last_read}); id(0)")
    found = {key for key in notebook.findings() if key.startswith("float64")}
    if "concat" in code and pd.__version__ < "3":  # it copies, so there are three frames' worth
        assert "float64:table" in found
    else:
        assert found == {"float64:table"}


def test_a_glance_at_some_columns_of_a_partly_damaged_frame_promises_nothing(notebook):
    notebook.run("import pandas as pd")
    notebook.run("t = pd.DataFrame(np.random.rand(1000, 1000) + 3e8 * (np.arange(1000) < 500))")
    [short] = [finding for finding in notebook.advisor.findings.open if finding.kind == "float64"]
    assert short.fixes[0].bytes is None
    assert notebook.findings()["float64:t"].fixes[0].bytes == pytest.approx(2 * MB, rel=0.1)
