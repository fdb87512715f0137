"""Drives a stock Firefox through WebDriver BiDi. Playwright needs a build of its own."""

import itertools
import json
import os
import re
import shutil
import subprocess
from contextlib import closing, contextmanager, suppress

import psutil
import websocket

from tests.browser.chromium import PATIENCE_MS
from tests.support.kernel import wait_until

# The test server's address is a number, so with no look-ups and no proxy Firefox reaches nothing else.
_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
}
_SECONDS = PATIENCE_MS / 1000


def find_firefox():
    return shutil.which("firefox-esr") or shutil.which("firefox")


@contextmanager
def launch(profile):
    profile.mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});' for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    log = profile / "firefox.log"
    command = [find_firefox(), "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
    env = os.environ | {"HOME": str(profile)}
    with log.open("w") as output:
        process = psutil.Popen(command, env=env, stdout=output, stderr=subprocess.STDOUT)
    try:
        address = wait_until(lambda: re.search(r"(ws://127\.0\.0\.1:\d+)\s", log.read_text()), timeout=120)
        options = {"timeout": 2 * _SECONDS, "suppress_origin": True, "http_no_proxy": ["127.0.0.1"]}
        with closing(websocket.create_connection(f"{address[1]}/session", **options)) as socket:
            yield Tab(socket)
    finally:
        for each in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


class Tab:
    """Its `errors` are the exceptions that nothing caught, each with its stack."""

    def __init__(self, socket):
        self.errors = []
        self._socket, self._numbers = socket, itertools.count(1)
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self.id = self.call("browsingContext.create", type="tab")["context"]
        self.call("browsingContext.setViewport", context=self.id, viewport={"width": 1400, "height": 900})

    def call(self, method, **parameters):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv())).get("id") != number:
            if message["params"]["type"] == "javascript":
                self.errors.append(json.dumps(message["params"]))
        assert message["type"] == "success", message
        return message["result"]

    def goto(self, url):
        self.call("browsingContext.navigate", context=self.id, url=url, wait="complete")

    def evaluate(self, expression):
        """Gives only a number, a string or a boolean."""
        target = {"context": self.id}
        answer = self.call("script.evaluate", expression=expression, target=target, awaitPromise=True)
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return answer["result"].get("value")

    def wait_for(self, expression):
        wait_until(lambda: self.evaluate(f"Boolean({expression})"), timeout=_SECONDS)
