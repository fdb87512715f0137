"""The built widget, under a stand-in for anywidget's model that a test speaks through."""

from base64 import b64encode

from jupyter_memwatch.codec import dumps
from jupyter_memwatch.report.page import read_static
from tests.browser.updates import update
from tests.browser.view import View

HOST = """async ([source, chart]) => {
    const script = new Blob([source], { type: "text/javascript" });
    const { default: widget } = await import(URL.createObjectURL(script));
    const traits = { chart_code: chart };
    window.sent = [];
    window.asks = [];
    window.handlers = {};
    const send = message => (message.type === "ask" ? asks : sent).push(message);
    const model = { on: (name, handler) => (handlers[name] = handler), send, get: name => traits[name] };
    const { initialize, render } = widget();
    initialize({ model });
    const el = document.createElement("div");
    render({ model, el: (document.getElementById("output") ?? document.body).appendChild(el) });
}"""


class Widget(View):
    def __init__(self, page):
        page.evaluate(
            HOST, [read_static("widget.js").decode(), b64encode(read_static("chart.js.gz")).decode()]
        )
        super().__init__(page.locator(".mw-widget"))
        self.page = page
        self._answered = 1  # the first message is a greeting

    def push(self, *updates):
        place = {"number": 0, "after": 0, "more": False}
        self.deliver([{"type": "update", "update": each, **place} for each in updates])

    def show(self, **changes):
        self.push(update(**changes))

    def requests(self):
        return [
            (each["request"]["op"], each["request"]["token"] or each["request"]["target"])
            for each in self._sent()
        ]

    def answer(self, outcome):
        """Answers the last request, and waits for one if that has been answered."""
        self.page.wait_for_function("answered => sent.length > answered", arg=self._answered)
        self._answered = self.page.evaluate("sent.length")
        self.deliver([{"type": "outcome", "id": self._sent()[-1]["id"], "outcome": outcome}])

    def _sent(self):
        return [message for message in self.page.evaluate("sent") if message["type"] == "request"]

    def deliver(self, messages):
        self.page.evaluate(
            "text => JSON.parse(text).forEach(each => handlers['msg:custom'](each))", dumps(messages)
        )
