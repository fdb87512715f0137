import json

import pytest

from tests.support.kernel import MB


@pytest.fixture(scope="module")
def shared(start_shared_kernel):
    kernel = start_shared_kernel("import numpy as np\n%memwatch on")
    kernel.run("raw = np.ones(40_000_000, 'uint8')")
    kernel.run("note = '<b>$1$</b>'\nX = raw / 255.0  # <i>", cell_id="scale")
    return kernel


def test_the_install_imports_nothing_until_the_magic_is_used(kernel):
    assert kernel.eval("'jupyter_memwatch' in __import__('sys').modules") is False
    kernel.run("%load_ext jupyter_memwatch")
    assert (kernel.samplers(), kernel.snapshot()["cells"]) == ([], [])
    kernel.run("%memwatch on")
    assert len(kernel.samplers()) == 1
    assert (
        kernel.eval("sorted({'numpy', 'pandas', 'keras', 'plotly'} & set(__import__('sys').modules))") == []
    )


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("advise", "Did you mean `%memwatch advice`?"),
        ("{1/0}", "one of: on, off, cells"),
        ("cells 3", "Type `%memwatch cells`"),
        ("free nothing", "nothing"),
        ("guard lots", "like 4GB"),
        ("guard 900TB", "above the limit"),
        ("report", "memory.html"),
        ("report notebook.ipynb", ".html or .json"),
        ("report missing/a.json", "no folder missing"),
        (f"report {'a' * 300}.json", "Choose another"),
    ],
)
def test_bad_use_says_what_to_type(shared, line, advice):
    result = shared.run(f"%memwatch {line}", check=False)
    assert result.error == "UsageError"
    assert advice in result.stderr


@pytest.mark.parametrize(
    ("command", "expected"),
    [("cells", "2: X = raw / 255.0"), ("vars # note", "320 MB"), ("advice", "%memwatch float32 X")],
)
def test_tables_come_as_text_and_html(shared, command, expected):
    [shown] = shared.run(f"%memwatch {command}").displays
    assert expected in shown["text/plain"]
    assert expected in shown["text/html"]
    assert "<i>" in shown["text/plain"]
    assert "<i>" not in shown["text/html"]


def test_the_json_report_has_the_documented_keys(shared):
    (shared.folder / "mémoire 1.json").write_text("an older report")
    shared.run("%memwatch report 'mémoire 1.json'")
    report = json.loads((shared.folder / "mémoire 1.json").read_text())

    def keys(record):
        return " ".join(key for key in record if key != "_view")

    [cell] = [cell for cell in report["cells"] if cell["cell_id"] == "scale"]
    [finding] = [finding for finding in report["findings"] if finding["kind"] == "float64"]
    assert keys(report) == "format taken_at ram gpus cells variables findings"
    assert keys(report["ram"]) == "rss children limit limit_source available account overflow"
    assert keys(cell) == (
        "execution_count cell_id started_at seconds status ram peak_sampled peak_line vram run_count runs "
        "peak_at total clusters overflow"
    )
    assert keys(report["variables"][0]) == "name type estimated bytes reclaimable cluster_bytes"
    assert (keys(finding), keys(finding["fixes"][0])) == (
        "id kind names message fixes origin remedies",
        "label command bytes",
    )
    assert (report["format"], report["gpus"], cell["execution_count"]) == (1, [], 3)
    assert report["ram"]["rss"] == pytest.approx(shared.rss(), abs=8 * MB)


def test_the_snapshot_is_frozen(shared):
    result = shared.run("import jupyter_memwatch as mw\nmw.snapshot().ram.rss = 0", check=False)
    assert result.error == "FrozenInstanceError"


def test_the_figure_has_the_curve_and_the_peaks(shared):
    shared.run("import jupyter_memwatch as mw\ntraces = {trace.name: trace for trace in mw.figure().data}")
    assert shared.eval("max(traces['RAM'].y) - min(traces['RAM'].y)") > 300
    assert shared.eval("list(traces['RAM'].x) == sorted(traces['RAM'].x)")
    assert "[3]" in shared.eval("traces['Peak of the cell'].text")


def test_findings_are_ranked_by_gain_and_can_be_dismissed(watched):
    watched.run("small = np.ones(5_000_000)\nlarge = np.ones(15_000_000)")
    first, second = watched.findings()
    assert (first["names"], second["names"]) == (["large"], ["small"])
    assert watched.request("dismiss", first["id"])["ok"]
    watched.run("large += 1")
    assert [finding["names"] for finding in watched.findings()] == [["small"]]


def test_queries_and_fixes_work_without_watching(kernel):
    kernel.run("import numpy as np\nraw = np.ones(40_000_000, 'uint8')")
    kernel.run("X = raw / 255.0")
    assert "last read in cell 2 to make X" in kernel.run("%memwatch advice").text
    assert "%memwatch on" in kernel.run("%memwatch cells").text
    before = kernel.rss()
    kernel.run("%memwatch free raw")
    assert before - kernel.rss() == pytest.approx(40 * MB, abs=16 * MB)
    assert kernel.samplers() == []


@pytest.mark.parametrize("first", [True, False])
def test_config_changes_what_is_large(kernel, first):
    steps = ["%config MemWatch.min_bytes = 1_000_000", "%memwatch on"]
    kernel.run("\n".join(steps if first else reversed(steps)))
    kernel.run("import numpy as np\nX = np.ones(1_000_000)")
    assert [finding["names"] for finding in kernel.findings("float64")] == [["X"]]


def test_the_next_kernel_shows_the_crash(start_kernel):
    first = start_kernel()
    assert "No crash" in first.run("%memwatch crash").text
    first.run("%memwatch on\nimport numpy as np, os\nimages = np.ones(10_000_000)")
    first.send("x = 1\nos.kill(os.getpid(), 9)")
    first.process.wait(30)
    text = start_kernel().run("%memwatch crash").text
    for expected in ("cell [3], line 2", "os.kill(os.getpid(), 9)", "images", "%memwatch float32 images"):
        assert expected in text


def test_the_sidebar_respects_off(kernel):
    assert kernel.request("attach")["ok"]
    kernel.run("%memwatch off")
    assert not kernel.request("attach")["ok"]
    assert kernel.samplers() == []
    assert kernel.request("start")["ok"]
    assert len(kernel.samplers()) == 1
    assert not kernel.request("eval", "1/0")["ok"]


def test_cells_not_yet_run_cause_a_scan_only_if_they_change_a_leftover(watched):
    watched.request("sources", cells=[])
    watched.run("raw = np.ones(40_000_000, 'uint8')\nX = raw + 1")
    session = "get_ipython()._memwatch_session"
    watched.run(f"scans, scan = [], {session}.rescan", silent=True)  # a cell with the shell may use any name
    watched.run(f"{session}.rescan = lambda **options: scans.append(scan(**options))", silent=True)
    for source, scans, kinds in [("np.sum(X)", 0, ["leftover"]), ("raw[0]", 1, []), ("1", 2, ["leftover"])]:
        assert watched.request("sources", cells=[{"cell_id": "below", "source": source, "pending": True}])[
            "ok"
        ]
        assert watched.eval(f"[len(scans), [f.kind for f in {session}.advisor.findings.open]]") == [
            scans,
            kinds,
        ]


def test_a_size_is_a_lower_bound_until_a_scan_has_finished_it(watched):
    watched.run("""
        import numpy as np
        tree = [[[[] for _ in range(24)] for _ in range(24)] for _ in range(24)]
        tree[-1][-1][-1].append(np.ones(40_000_000, "uint8"))
    """)
    variables = "get_ipython()._memwatch_session.advisor.variables.listed"
    listed = f"[(one.is_partial, one.bytes > 4e7) for one in {variables}]"
    assert watched.eval(listed) == [[True, False]]
    watched.request("rescan", "unfinished")
    assert watched.eval(listed) == [[False, True]]
