"""Reads and drives the view, in whichever host."""

import re

from playwright.sync_api import expect

from tests.support.kernel import MiB, wait_until

_UNITS = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}


def parse_bytes(text):
    """The last size in a text, without its sign."""
    number, unit = re.findall(r"([\d.]+) ([kMG]?B)\b", text)[-1]
    return float(number) * _UNITS[unit]


class View:
    def __init__(self, root):
        self.root = root
        self.plot = root.locator(".mw-view > .mw-chart .mw-plot")
        self.crash = root.locator(".mw-crash")
        self.notice = root.locator(".mw-notice")
        self.results = root.locator(".mw-result")
        self.rows = root.locator("tbody tr")
        self.peak = root.locator(".mw-peak")
        self.plan = root.locator(".mw-plan")
        self.gauges = root.locator(".mw-gauge")

    def button(self, name):
        return self.root.get_by_role("button", name=name)

    def finding(self, kind):
        return self.root.locator(f'.mw-finding[data-kind="{kind}"]')

    def variable(self, name):
        return View(self.root.locator(f'[data-item="variable {name}"]'))

    def click_cell(self, label, clicks=1):
        """Click the chart above a label of its time axis."""
        layout = self.figure()["layout"]
        axis, margin = layout["xaxis"], layout["margin"]
        start, end = axis["range"]
        along = (axis["tickvals"][axis["ticktext"].index(label)] - start) / (end - start)
        left = margin["l"] + along * (layout["width"] - margin["l"] - margin["r"])
        self.plot.click(position={"x": left, "y": 80}, click_count=clicks)

    def open_tab(self, name):
        self.root.get_by_role("tab", name=name).click()

    def wait_until_watching(self):
        expect(self.root.get_by_role("radiogroup")).to_be_visible()

    def figure(self):
        """What Plotly has drawn."""
        expect(self.plot.locator(".main-svg").first).to_be_visible()
        return self.plot.evaluate("plot => ({data: plot.data, layout: plot.layout})")

    def traces(self, name):
        return [trace for trace in self.figure()["data"] if trace["name"] == name]

    def curve_end(self):
        """Where the kernel's curve has got to: a position and a size."""
        [curve] = self.traces("Kernel")
        return curve["x"][-1], curve["y"][-1]

    def fix(self, label, process):
        """Click a fix, and check from outside that the kernel gave back what the button promised."""
        button = self.button(label).first
        promised, before = parse_bytes(button.inner_text()), process.memory_info().rss
        done = self.root.locator(".mw-done").count()
        button.click()
        expect(self.root.locator(".mw-done")).to_have_count(done + 1)
        # Garbage and allocator caches come on top, so only a shortfall breaks the promise.
        least = promised - max(promised / 10, 16 * MiB)
        wait_until(lambda: before - process.memory_info().rss >= least, timeout=5)
        return promised
