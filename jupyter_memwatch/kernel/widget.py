"""The live widget, and the static picture that stands in for it in a saved notebook."""

from __future__ import annotations

import threading
import uuid
from base64 import b64encode
from collections import deque
from typing import Any

import anywidget
from IPython.display import display
from traitlets import Unicode

from jupyter_memwatch.codec import from_plain, to_plain
from jupyter_memwatch.kernel import identity
from jupyter_memwatch.kernel.background import Channel
from jupyter_memwatch.kernel.client import call
from jupyter_memwatch.kernel.session import Session
from jupyter_memwatch.messages import Outcome, Request
from jupyter_memwatch.report.page import read_static
from jupyter_memwatch.report.picture import picture

_WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"
_KEPT_OUTCOMES = 16


class LiveDisplay:
    """There is one a kernel: each carries the chart's code, which saved widget state keeps."""

    def __init__(self, session: Session) -> None:
        class MemWatchWidget(anywidget.AnyWidget):
            _esm = read_static("widget.js").decode()
            # Apart from the script, so that a page can paint before it has parsed a megabyte.
            # As text, because Jupyter's client for gateways drops its connection at a binary message.
            chart_code = Unicode(b64encode(read_static("chart.js.gz")).decode()).tag(sync=True)
            own_id = Unicode().tag(sync=True)

        if session.display:
            session.display.close()
        self._session = session
        own_id = uuid.uuid4().hex
        self._widget = MemWatchWidget(model_id=own_id, own_id=own_id)
        self._widget.on_msg(lambda _widget, message, _buffers: session.faults.shield(self._receive, message))
        self._channel = Channel(session.recorder.read, self._widget.send)
        self._outcomes: deque[dict[str, Any]] = deque(maxlen=_KEPT_OUTCOMES)  # for a view that missed one
        self._redrawn: dict[str, str] | None = None
        # Two outputs, because Lab ignores a widget's own fallback, and updating it rebuilds its view.
        self._widget_output, self._picture_output = uuid.uuid4().hex, uuid.uuid4().hex
        view = {"version_major": 2, "version_minor": 0, "model_id": self._widget.model_id}
        live = {_WIDGET_MIME_TYPE: view, "text/plain": "The live memory view needs a running kernel."}
        _show(live, self._widget_output)
        _show(self._picture(), self._picture_output)
        session.display = self
        session.channels.add(self._channel)

    def redraw(self) -> None:
        self._redrawn = self._picture()
        _show(self._redrawn, self._picture_output, update=True)

    def end_cell(self, *, has_news: bool) -> None:
        self._channel.push_before_idle(has_news=has_news)

    def close(self) -> None:
        self._session.display = None
        self._session.channels.discard(self._channel)
        self.redraw()
        _show({"text/plain": ""}, self._widget_output, update=True)
        self._widget.layout.close()
        self._widget.close()

    def _picture(self) -> dict[str, str]:
        return picture(self._session.snapshot(rescan=False))._repr_mimebundle_()[0]

    def _receive(self, message: dict[str, Any]) -> None:
        if message["type"] == "hello":
            self._channel.greet()
            if self._redrawn:  # a page that has just opened has the picture as it was last saved
                _show(self._redrawn, self._picture_output, update=True)
        elif message["type"] == "ask":  # answered here, while the kernel counts as busy
            missed = [answer for answer in tuple(self._outcomes) if answer["id"] in message["awaited"]]
            self._channel.greet(message["number"], message["cursor"])
            for answer in missed:
                self._widget.send(answer)
        elif message["type"] == "request":
            # This handler can run in the middle of a cell, and waiting here would block the shell.
            threading.Thread(target=self._relay, args=(message,), name="memwatch-click", daemon=True).start()

    def _relay(self, message: dict[str, Any]) -> None:
        outcome = self._session.faults.shield(self._ask, message["request"])
        outcome = outcome or Outcome("The click didn't reach the kernel. Type its command instead.", ok=False)
        answer = {"type": "outcome", "id": message["id"], "outcome": to_plain(outcome)}
        self._outcomes.append(answer)
        self._widget.send(answer)

    def _ask(self, request: object) -> Outcome | None:
        path = identity.connection_file(self._session.shell)
        return call(path, from_plain(Request, request)) if path else None


def _show(data: dict[str, Any], output: str, *, update: bool = False) -> None:
    """A reloaded page has forgotten display ids. The metadata is saved, so our extension goes by that."""
    display(data, raw=True, metadata={"memwatch_output": output}, display_id=output, update=update)
