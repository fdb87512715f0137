"""A real ipykernel in its own process, measured from outside."""

import json
import os
import queue
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import zmq
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

from jupyter_memwatch.messages import VERSION

MB = 10**6
MiB = 2**20


@dataclass
class Result:
    reply: dict = field(default_factory=dict)
    messages: list = field(default_factory=list)

    def contents(self, *kinds):
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    def _stream(self, name):
        return "".join(content["text"] for content in self.contents("stream") if content["name"] == name)

    @property
    def stdout(self):
        return self._stream("stdout")

    @property
    def stderr(self):
        """A UsageError's message arrives here."""
        return self._stream("stderr")

    @property
    def displays(self):
        return [content["data"] for content in self.contents("display_data", "execute_result")]

    @property
    def text(self):
        """All that a terminal would show."""
        return self.stdout + self.stderr + "\n".join(data.get("text/plain", "") for data in self.displays)

    @property
    def error(self):
        """The exception's name, or None."""
        return self.reply.get("ename")


class Kernel:
    def __init__(self, folder, *, env=None, python=sys.executable, startup_seconds=120):
        """Runs in `folder`, which also holds its journals: kernels that share one see each other's."""
        self.folder = Path(folder)
        self.runtime_dir = self.folder / "runtime"
        self.runtime_dir.mkdir(parents=True, exist_ok=True)
        if not (notebook := self.folder / "notebook.ipynb").exists():  # so no later cell needs anything
            notebook.write_text('{"cells": []}')
        self.id = str(uuid.uuid4())
        self.manager = KernelManager(connection_file=str(self.runtime_dir / f"kernel-{self.id}.json"))
        self.manager.cache_ports = False
        for channel in ("shell", "iopub", "stdin", "control", "hb"):
            setattr(self.manager, f"{channel}_port", free_port())
        self.manager._kernel_spec = KernelSpec(
            argv=[str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"], language="python"
        )
        isolated = {
            "JUPYTER_RUNTIME_DIR": str(self.runtime_dir),
            "IPYTHONDIR": str(self.folder / "ipython"),
            "KERAS_HOME": str(self.folder / "keras"),
            "JPY_SESSION_NAME": str(notebook),
            "TF_CPP_MIN_LOG_LEVEL": "3",
        }
        # ipykernel stops capturing file descriptors when it finds itself under pytest.
        inherited = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        self.manager.start_kernel(
            cwd=str(self.folder), env=inherited | isolated | (env or {}), stderr=subprocess.DEVNULL
        )
        self.client = self.manager.client()
        self.client.context.setsockopt(zmq.RECONNECT_IVL, 10)  # in ms; the default is 100
        self.client.start_channels()
        self._wait_until_ready(startup_seconds)
        self.process = psutil.Process(self.manager.provisioner.pid)
        self.pid = self.process.pid

    def _wait_until_ready(self, seconds):
        """The client's own `wait_for_ready` ends with a fixed pause, which hundreds of kernels would pay."""

        def is_heard():  # what a kernel publishes before we have subscribed is lost
            self.client.kernel_info()
            self._next(self.client.get_shell_msg, seconds)
            return self.client.iopub_channel.msg_ready()

        wait_until(is_heard, seconds)
        self.wait(self.client.kernel_info(), seconds)

    def send(self, code, *, cell_id=None, silent=False, expressions=None):
        """Submit a cell as JupyterLab does, without waiting. Pass the return value to `wait`."""
        content = {
            "code": textwrap.dedent(code).strip("\n"),
            "silent": silent,
            "store_history": not silent,
            "user_expressions": expressions or {},
            "allow_stdin": False,
            "stop_on_error": False,
        }
        metadata = {"cellId": cell_id or str(uuid.uuid4())}
        message = self.client.session.msg("execute_request", content, metadata=metadata)
        self.client.shell_channel.send(message)
        return message["header"]["msg_id"]

    def wait(self, request, timeout=200):
        result = Result()
        while True:
            message = self._next(self.client.get_iopub_msg, timeout)
            result.messages.append(message)
            if _answers(message, request) and message["content"].get("execution_state") == "idle":
                break
        while not _answers(reply := self._next(self.client.get_shell_msg, timeout), request):
            pass
        result.reply = reply["content"]
        return result

    def _next(self, receive, timeout):
        for _ in range(timeout):
            try:
                return receive(timeout=1)
            except queue.Empty:
                assert self.manager.is_alive(), "the kernel died"
        raise TimeoutError(f"the kernel said nothing for {timeout} s")

    def run(self, code, *, check=True, **options):
        result = self.wait(self.send(code, **options))
        if check:
            assert result.reply["status"] == "ok", "\n".join([*result.reply["traceback"], result.stderr])
        return result

    def _express(self, expression):
        answer = self.run("", silent=True, expressions={"it": expression}).reply["user_expressions"]["it"]
        assert answer["status"] == "ok", "\n".join(answer["traceback"])
        return answer["data"]["application/json"]

    def eval(self, expression):
        """The JSON value of an expression. It is no cell, and leaves nothing in the output history."""
        return self._express(f"__import__('IPython').display.JSON([{expression}])")[0]

    def request(self, op, target="", **more):
        """Do what a click in the sidebar does, and return the outcome."""
        text = json.dumps({"op": op, "target": target, "version": VERSION, **more})
        return self._express(f"__import__('jupyter_memwatch.kernel.remote', fromlist=['_']).answer({text!r})")

    def click(self, fix, *, seen=10**9):
        """Click a finding's button, in a view that by default has seen every cell end."""
        return self.request("fix", token=fix["_view"]["token"], seen=seen)

    def click_variable(self, op, name, **more):
        [token] = [one["_view"]["token"] for one in self.snapshot()["variables"] if one["name"] == name]
        return self.request(op, name, token=token, seen=10**9, **more)

    def snapshot(self):
        package = "__import__('jupyter_memwatch.codec')"
        snapshot = self.eval(f"{package}.codec.to_plain({package}.snapshot())")
        # The product hides its own faults from cells, so look for them here.
        faults = [note for note in snapshot["_view"]["notes"] if note.startswith("Internal error")]
        assert not faults, faults
        return snapshot

    def findings(self, kind=None):
        return [finding for finding in self.snapshot()["findings"] if kind in (None, finding["kind"])]

    def last_cell(self):
        return self.snapshot()["cells"][-1]

    def listen(self, seconds):
        """The messages that the kernel publishes in the next `seconds`."""
        heard, deadline = Result(), time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            try:
                heard.messages.append(self.client.get_iopub_msg(timeout=left))
            except queue.Empty:
                break
        return heard

    def rss(self):
        return self.process.memory_info().rss

    def samplers(self):
        return samplers_of(self.pid)

    def interrupt(self):
        self.manager.interrupt_kernel()

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        wait_until(lambda: not self.manager.is_alive())

    def close(self, *, gracefully=False):
        self.client.stop_channels()
        if self.manager.has_kernel:
            self.manager.shutdown_kernel(now=not gracefully)


def samplers_of(pid):
    """A sampler is nobody's child, so it is found by its command line."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            if words[1:3] == ["-S", "-c"] and "recorder.sampler" in words[3] and words[4] == str(pid):
                found.append(process)
    return found


def anonymous(pid, *, with_children=False):
    """The bytes that only swap could take out of RAM. With children, pages that they share count once."""
    family = [pid]
    for parent in family if with_children else ():
        for path in Path(f"/proc/{parent}/task").glob("*/children"):
            with suppress(OSError):
                family += filter(_is_a_process_of_its_own, path.read_text().split())
    file, label = ("smaps_rollup", "Pss_Anon:") if family[1:] else ("status", "RssAnon:")
    total = 0
    for member in family:
        with suppress(OSError, IndexError):
            total += int(Path(f"/proc/{member}/{file}").read_text().split(label)[1].split()[0]) << 10
    return total


def _is_a_process_of_its_own(pid):
    """Overflow's helper, whose exit signal is SIGCONT, is its parent's memory under another id."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[35] != "18"


@contextmanager
def highest_anonymous(pid, **options):
    """Sample `anonymous` every 10 ms, into the list that this gives."""
    sizes, done = [anonymous(pid, **options)], threading.Event()

    def sample():
        while not done.wait(0.01):
            with suppress(OSError):  # a child has ended
                sizes.append(anonymous(pid, **options))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield sizes
    finally:
        done.set()
        sampler.join()


def free_port():
    """A port that the system hands to nobody else for a minute, but that a server can bind.

    A port that was merely found free can go to another test before the server binds it. This one
    is left in TIME_WAIT, which only a socket with SO_REUSEADDR that asks for it by number can take.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()
    return address[1]


def _answers(message, request):
    return message["parent_header"].get("msg_id") == request


def wait_until(condition, timeout=30):
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {timeout} s"
        time.sleep(0.05)
    return value
