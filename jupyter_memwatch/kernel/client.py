"""Sends a request to a kernel's shell, to be done between cells."""

from __future__ import annotations

from typing import Any

from jupyter_memwatch.codec import dumps, from_plain
from jupyter_memwatch.messages import Outcome, Request


def call(connection_file: str, request: Request, *, timeout: float | None = None) -> Outcome:
    """Send a request and wait for the answer. Never call this from that kernel's own shell thread."""
    from jupyter_client.blocking.client import BlockingKernelClient

    client = BlockingKernelClient(connection_file=connection_file)
    client.load_connection_file()
    client.start_channels(iopub=False, stdin=False, hb=False, control=False)
    expression = f"__import__('jupyter_memwatch.kernel.remote', fromlist=['_']).answer({dumps(request)!r})"
    unseen: Any = {"silent": True, "store_history": False, "allow_stdin": False, "stop_on_error": False}
    try:
        asked = {"outcome": expression}
        message: Any = client.execute("", user_expressions=asked, reply=True, timeout=timeout, **unseen)
    finally:
        client.stop_channels()
    reply = message["content"]
    if reply["status"] != "ok":
        return Outcome("Nothing was done, because a cell ahead of this failed. Try again.", ok=False)
    value = reply["user_expressions"]["outcome"]
    if value["status"] != "ok":  # `answer` never raises, so its import did
        error = f"{value['ename']}: {value['evalue']}"
        return Outcome(f"Install jupyter-memwatch in the kernel's environment ({error}).", ok=False)
    return from_plain(Outcome, value["data"]["application/json"])
