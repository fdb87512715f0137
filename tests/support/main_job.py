"""The product's main job, for any environment that has numpy."""

import pytest

from tests.support.kernel import MB, MiB, wait_until

FIT = """
    import keras
    model = keras.Sequential([keras.Input((400,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(X[:512], X[:512, 0], epochs=2, verbose=0);
"""


def show_widget(kernel):
    """Returns the widget's comm id."""
    shown = kernel.run("%memwatch")
    [script] = [
        c["data"]["state"]["_esm"] for c in shown.contents("comm_open") if "_esm" in c["data"]["state"]
    ]
    assert "mw-widget" in script
    return shown.displays[0]["application/vnd.jupyter.widget-view+json"]["model_id"]


def tell(kernel, widget, content):
    message = {"comm_id": widget, "data": {"method": "custom", "content": content}}
    kernel.client.shell_channel.send(kernel.client.session.msg("comm_msg", message))


def click(kernel, widget, op, **more):
    """Send what the widget sends for a click, and return the outcome."""
    tell(kernel, widget, {"type": "request", "id": 1, "request": {"op": op, **more}})

    def outcomes():
        sent = [content["data"].get("content", {}) for content in kernel.listen(0.2).contents("comm_msg")]
        return [content["outcome"] for content in sent if content.get("type") == "outcome"]

    return wait_until(outcomes)[0]


def run_main_job(kernel, *, keras):
    widget = show_widget(kernel)
    kernel.run("import numpy as np\nraw = np.random.default_rng(0).integers(0, 256, (100_000, 400), 'uint8')")
    kernel.run("raw")
    count = kernel.run("scale = 255.0\nX = raw / scale", cell_id="scale").reply["execution_count"]
    cell = kernel.last_cell()
    assert (cell["execution_count"], cell["cell_id"], cell["peak_line"]) == (count, "scale", 2)
    if keras:
        kernel.run(FIT)
        assert [(run["kind"], len(run["epochs"])) for run in kernel.last_cell()["runs"]] == [("fit", 2)]
    for kind, size in (("float64", 160 * MB), ("leftover", 40 * MB)):
        [finding] = kernel.findings(kind)
        seen = kernel.last_cell()["_view"]["serial"]
        fix, before = finding["fixes"][0], kernel.rss()
        outcome = click(kernel, widget, "fix", token=fix["_view"]["token"], seen=seen)
        assert outcome["ok"], outcome["message"]
        assert fix["bytes"] == pytest.approx(size, abs=4 * MB), finding
        # Garbage and allocator caches come on top.
        assert before - kernel.rss() > size - 16 * MiB
    assert kernel.eval("[str(X.dtype), float(X.max()), 'raw' in globals()]") == ["float32", 1.0, False]


def look_inside_functions(kernel):
    """After the main job: a line table, the line of a peak, and the locals of a failed call."""
    table = kernel.run("%%memwatch -f load\ndef load():\n    return np.ones(10_000_000)\nY = load()").text
    assert "Inside load" in table
    defined = kernel.run(
        "import time\ndef spike():\n    for _ in range(3):\n        np.ones(25_000_000), time.sleep(0.1)"
    )
    kernel.run("spike()")
    peak = kernel.last_cell()["peak_at"]
    assert (peak["execution_count"], peak["line"]) == (defined.reply["execution_count"], 4)
    kernel.run("def fail(data):\n    raise ValueError\nfail(np.ones(20_000_000))", check=False)
    before = kernel.rss()
    kernel.run("%memwatch free")
    assert before - kernel.rss() == pytest.approx(160 * MB, abs=16 * MB)
