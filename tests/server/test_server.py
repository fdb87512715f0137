"""A real Jupyter server on loopback, under a base URL, with real kernels."""

import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from jupyter_client import BlockingKernelClient

from jupyter_memwatch.recorder import notebooks
from jupyter_memwatch.recorder.census import Census, ask_their_servers
from jupyter_memwatch.recorder.crash import last_crash
from jupyter_memwatch.recorder.journal import Journal, journals
from tests.support.kernel import free_port, wait_until

TOKEN = "test-token"
CONFIG = """
from jupyter_server.auth import Authorizer
class ByHeader(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return handler.request.headers.get("Test-Forbid") != f"{action} {resource}"
c.ServerApp.authorizer_class = ByHeader
others = dict.fromkeys(["jupyterlab", "notebook", "notebook_shim", "jupyter_lsp"], False)
c.ServerApp.jpserver_extensions = {"jupyter_memwatch": True, **others}
c.FileContentsManager.delete_to_trash = False
c.KernelRestarter.time_to_dead = 0.3
c.KernelManager.shutdown_wait_time = 1.0
"""
# Deaf to SIGINT and SIGTERM and holding the GIL, so that only SIGKILL ends it.
STUBBORN = """import ctypes, signal
for name in ("SIGINT", "SIGTERM"): signal.signal(getattr(signal, name), signal.SIG_IGN)
ctypes.PyDLL(None).sleep(200)"""


class Server:
    def __init__(self, folder):
        self.runtime_dir = folder / "runtime"
        (folder / "config.py").write_text(CONFIG)
        options = [
            "--ip=127.0.0.1",
            f"--port={free_port()}",
            "--allow-root",
            "--no-browser",
            f"--config={folder}/config.py",
        ]
        options += ["--ServerApp.base_url=/user/ada/", f"--IdentityProvider.token={TOKEN}"]
        homes = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
        env = os.environ | {name: str(folder / name) for name in homes} | {homes[0]: str(self.runtime_dir)}
        with (folder / "server.log").open("w") as log:
            command = [sys.executable, "-m", "jupyter_server", *options]
            self.process = subprocess.Popen(
                command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        about = self.runtime_dir / f"jpserver-{self.process.pid}.json"
        self.url = json.loads(wait_until(lambda: about.exists() and about.read_text(), timeout=120))["url"]
        wait_until(self._answers)

    def _answers(self):
        """It writes that file before it listens."""
        try:
            return self.call("api/status")
        except urllib.error.URLError:
            return None

    def call(self, path, method="GET", *, token=TOKEN, headers=(), body=None):
        """The status and the JSON body."""
        headers = dict(headers) | ({"Authorization": f"token {token}"} if token else {})
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, method=method, headers=headers, data=data)
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=100)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.loads(response.read() or "null") if is_json else None

    def update(self, kernel, cursor=""):
        status, body = self.call(f"memwatch/kernels/{kernel}/update?cursor={cursor}")
        assert status == 200
        return body

    def start_kernel(self):
        return self.call("api/kernels", "POST")[1]["id"]

    def _connect(self, kernel):
        """A kernel that loses a port to another test is restarted on new ones, so read its file each time."""
        client = BlockingKernelClient(connection_file=str(self.runtime_dir / f"kernel-{kernel}.json"))
        try:
            client.load_connection_file()
            client.start_channels(iopub=False, stdin=False, hb=False, control=False)
            client.kernel_info(reply=True, timeout=5)
        except (OSError, ValueError):  # no answer, or the file is being replaced
            client.stop_channels()
            return None
        return client

    def start_cell(self, kernel, code):
        """Watch the kernel, and return once the last line of `code` is running."""
        client = wait_until(lambda: self._connect(kernel), timeout=120)
        client.execute("%memwatch on", reply=True, timeout=100, allow_stdin=False)
        client.execute(code, allow_stdin=False)
        last_line = code.splitlines()[-1]
        wait_until(lambda: any(c["_view"]["line_source"] == last_line for c in self.update(kernel)["cells"]))
        client.stop_channels()

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUPYTER_RUNTIME_DIR", str(server.runtime_dir))
        yield server
    server.stop()


@pytest.fixture(scope="module")
def unwatched(server):
    return server.start_kernel()


def kill(kernel):
    os.kill(journals(kernel)[0].header().pid, signal.SIGKILL)


def test_an_unwatched_kernel_is_absent(server, unwatched):
    assert server.update(unwatched)["status"] == "absent"


@pytest.mark.parametrize(
    "options",
    [
        {"token": None},
        {"token": "wrong"},
        *({"headers": {"Test-Forbid": f"read {what}"}} for what in ("kernels", "contents")),
    ],
    ids=str,
)
def test_the_route_demands_a_token_and_the_right_to_read_kernels_and_contents(server, unwatched, options):
    assert server.call(f"memwatch/kernels/{unwatched}/update", **options)[0] == 403
    assert server.call("memwatch/kernels/%2e%2e/update", **options)[0] == 403
    assert server.call("memwatch/kernels", **options)[0] == 403


def test_the_list_has_idle_times_and_other_programs_kernels_only_for_who_may_run_code(
    server, unwatched, kernel
):
    def listed(**options):
        return {one["kernel_id"]: one for one in server.call("memwatch/kernels", **options)[1]["kernels"]}

    assert {unwatched, kernel.id} <= wait_until(lambda: unwatched in (found := listed()) and found).keys()
    assert kernel.id not in listed(headers={"Test-Forbid": "execute kernels"})
    (from_outside,) = [one for one in Census().take(ask_their_servers).kernels if one.kernel_id == unwatched]
    assert from_outside.idle_seconds == pytest.approx(listed()[unwatched]["idle_seconds"], abs=30)


@pytest.mark.thorough
def test_a_server_that_is_stopped_as_a_hub_does_leaves_no_crash(tmp_path, monkeypatch):
    server = Server(tmp_path)
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(server.runtime_dir))
    server.start_cell(kernel := server.start_kernel(), "import time\ntime.sleep(100)")
    server.process.send_signal(signal.SIGINT)  # with no terminal, it leaves without stopping its kernels
    server.process.wait(60)
    assert wait_until(journals(kernel)[0].ending).exit_code in (1, None)
    assert last_crash() is None


@pytest.mark.parametrize(
    "kernel", ["%2e%2e", "..%2f..%2fetc", "a%00", "a%0a", "a%25s", "%ff", "x" * 5000], ids=len
)
def test_a_malformed_kernel_id_is_refused(server, kernel):
    assert server.call(f"memwatch/kernels/{kernel}/update")[0] == 400


@pytest.mark.parametrize("cursor", ["0", "-1", "../x", "%00", "%ff", "1" * 20_000], ids=len)
def test_a_malformed_cursor_is_refused(server, unwatched, cursor):
    status, body = server.call(f"memwatch/kernels/{unwatched}/update?cursor={cursor}")
    assert status == 400
    assert "cursor" in body["message"]


def test_an_unknown_kernel_is_named(server):
    status, body = server.call("memwatch/kernels/1234/update")
    assert (status, body["message"]) == (404, "This server has no kernel 1234.")


def test_polling_is_no_activity(server, unwatched):
    before = server.call("api/status")[1]["last_activity"]
    server.update(unwatched)
    assert server.call("api/status")[1]["last_activity"] == before


def test_a_stalled_disk_does_not_stall_the_server(server, unwatched):
    journal = Journal(server.runtime_dir / "memwatch" / f"{unwatched}.1000000000000-00000000")
    journal.folder.mkdir(parents=True)
    journal.header_path.write_text("{}")
    os.mkfifo(journal.events_path)  # reading it lasts for as long as we hold the other end
    with ThreadPoolExecutor() as pool:
        stalled = pool.submit(server.update, unwatched)
        with journal.events_path.open("wb"):
            journal.header_path.unlink()
            assert server.call("api/status")[0] == 200
            assert not stalled.done()
        assert stalled.result()["status"] == "off"


def test_a_death_is_a_crash_through_the_automatic_restart_and_a_users_restart_is_not(server):
    kernel = server.start_kernel()
    server.start_cell(kernel, STUBBORN)
    cursor = server.update(kernel)["cursor"]
    kill(kernel)
    dead = wait_until(lambda: (update := server.update(kernel, cursor))["crash"] and update)
    assert (dead["status"], dead["crash"]["cell"]["_view"]["line"]) == ("dead", 3)

    server.start_cell(kernel, STUBBORN)
    resumed = server.update(kernel, dead["cursor"])
    assert (resumed["status"], resumed["reset"], resumed["crash"]) == ("watching", True, dead["crash"])

    assert server.call(f"api/kernels/{kernel}/restart", "POST")[0] == 200
    assert (server.update(kernel)["status"], last_crash().journal) == ("off", dead["journal"])

    server.start_cell(kernel, STUBBORN)
    assert server.call(f"api/kernels/{kernel}", "DELETE")[0] == 204
    assert [journal.status() for journal in journals(kernel)] == ["off", "off", "dead"]


def test_a_crash_and_the_guards_switch_follow_a_renamed_notebook(server):
    def open_untitled():
        name = server.call("api/contents", "POST", body={"type": "notebook"})[1]["name"]
        assert name == "Untitled.ipynb"
        session = server.call("api/sessions", "POST", body={"path": name, "name": name, "type": "notebook"})
        return session[1]["id"], session[1]["kernel"]["id"]

    def rename(old, new):
        assert server.call(f"api/contents/{old}", "PATCH", body={"path": new})[0] == 200

    def on_disk(path):
        return str(server.runtime_dir.parent / path)

    session, kernel = open_untitled()
    notebooks.remember_choice(None, on_disk("Untitled.ipynb"), "stop")
    server.call("api/contents/work", "PUT", body={"type": "directory"})
    rename("Untitled.ipynb", "work/fit.ipynb")  # before the kernel is watched
    wait_until(lambda: notebooks.choice_of(None, on_disk("work/fit.ipynb")) == "stop")
    assert server.call(f"api/sessions/{session}", "PATCH", body={"path": "work/fit.ipynb"})[0] == 200
    server.start_cell(kernel, STUBBORN)
    assert server.update(kernel)["state"]["_view"]["guard"]
    kill(kernel)
    crash = wait_until(lambda: last_crash(notebook=on_disk("work/fit.ipynb")))
    assert crash.snapshot.notebook == on_disk("work/fit.ipynb")
    server.start_cell(kernel, "import time\ntime.sleep(100)")  # Jupyter can't end a kernel in mid-restart
    assert server.call(f"api/sessions/{session}", "DELETE")[0] == 204

    _, newcomer = open_untitled()
    server.start_cell(newcomer, "import time\ntime.sleep(100)")
    update = server.update(newcomer)
    assert (update["crash"], update["state"]["_view"]["guard"]) == (None, None)

    rename("work", "done")  # a folder, after the kernel has gone
    assert wait_until(lambda: last_crash(notebook=on_disk("done/fit.ipynb"))).journal == crash.journal
    server.call("api/contents/done/fit.ipynb", "DELETE")
    wait_until(lambda: not last_crash(notebook=on_disk("done/fit.ipynb")))


def test_stopping_the_server_is_no_crash(tmp_path, monkeypatch):
    server = Server(tmp_path)
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(server.runtime_dir))
    try:
        server.start_cell(server.start_kernel(), STUBBORN)
    finally:
        server.stop()
    assert [journal.status() for journal in journals()] == ["off"]
