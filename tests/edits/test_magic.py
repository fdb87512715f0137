"""`%memwatch plan`."""

import nbformat

CELLS = [
    "X = np.arange(12_000_000)",
    "n = len(X) + len('<b>')",
    "print(np.arange(12_000_000).sum())",
    "m = n",
]


def test_it_shows_the_edits_and_runs_nothing(watched):
    assert "No cell has moved much memory" in watched.run("%memwatch plan").text
    for cell in CELLS:
        watched.run(cell)
    (shown,) = watched.run("%memwatch plan").displays
    for text in (
        "should lower the next run's peak",
        "1. Delete X after its last use (same results on Run All)",
        "+del X",
        "█░",
    ):
        assert text in shown["text/plain"]
    assert "A later one may still need" in shown["text/plain"]
    assert "&lt;b&gt;" in shown["text/html"]
    assert watched.eval("len(X)") == 12_000_000


def test_a_saved_cell_that_has_not_run_keeps_its_names(watched):
    for cell in CELLS:
        watched.run(cell)
    cells = [nbformat.v4.new_code_cell(cell) for cell in (*CELLS, "X.sum()")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), watched.folder / "notebook.ipynb")
    assert "No edit that is known to be safe" in watched.run("%memwatch plan").text


def test_a_cell_that_ran_out_of_memory(watched):
    watched.run("import resource, psutil\nX = np.ones((20_000, 1000), 'uint8')")
    watched.run("resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 10**8, -1))")
    assert watched.run("X = X / 255", check=False).error == "MemoryError"
    text = watched.run("%memwatch plan").text
    assert '+X = np.divide(X, 255, dtype="float32")' in text
    assert "the true peak is higher" in text
    assert ("Up to the failure" in text, "next run's" in text) == (True, False)


def told(sources):
    return [{"cell_id": str(at), "source": source, "pending": False} for at, source in enumerate(sources)]


def test_a_fix_comes_with_the_edit_or_the_place_that_makes_it_permanent(watched):
    cells = [
        *CELLS,
        "late = np.arange(5_000_000)",
        "def size():\n    return len(late)",
        "k = size()",
        "del size",
    ]
    for cell in told(cells):
        watched.run(cell["source"], cell_id=cell["cell_id"])
    outcome = watched.click_variable("free", "X", cells=told(cells))
    assert [edit["summary"] for edit in outcome["plan"]["edits"]] == ["Delete X after its last use"]
    outcome = watched.click_variable("free", "late", cells=told(cells[:-1]))
    assert (outcome["plan"], outcome["code"], outcome["after_cell"]) == (None, "del late", "6")
    watched.run("again = np.arange(5_000_000)")
    assert watched.click_variable("free", "again", cells=told(["again = f()", "del again"]))["code"] is None
