"""A Jupyter server on loopback that sees none of the user's own configuration."""

import json
import os
import secrets
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import nbformat
import psutil

from tests.support.kernel import free_port, wait_until

_QUIET_LAB = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension:plugin": {"autosave": False},
}


class Service:
    """A Jupyter application that serves /api/kernels."""

    def __init__(self, folder, command, *, url, token, env=None):
        self.folder, self.url, self.token = Path(folder), url, token
        self.root = self.folder / "notebooks"
        self.root.mkdir(parents=True, exist_ok=True)
        folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTERLAB_SETTINGS_DIR")
        folders += ("JUPYTERLAB_WORKSPACES_DIR", "IPYTHONDIR", "KERAS_HOME")
        self.env = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        self.env |= {name: str(self.folder / name.lower()) for name in folders}
        self.env |= {"PATH": f"{Path(command[0]).parent}{os.pathsep}{os.environ['PATH']}"}
        self.env |= {"TF_CPP_MIN_LOG_LEVEL": "3", **(env or {})}
        self.log = self.folder / "server.log"
        with self.log.open("w") as log:
            self.process = psutil.Popen(
                command, cwd=self.root, env=self.env, stdout=log, stderr=subprocess.STDOUT
            )
        try:
            wait_until(self._answers, timeout=120)
        except BaseException:
            self.close()
            raise

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(OSError):
            return self.api("kernelspecs")

    def api(self, path, method="GET", *, under="", url=None):
        url = self.url + (url or f"{under}api/{path}")
        headers = {"Authorization": f"token {self.token}"}
        request = urllib.request.Request(url, headers=headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=60
        ) as response:
            return json.loads(response.read() or "null")

    def kernel_process(self, kernel_id):
        """To measure or kill from outside."""

        def find():
            for child in self.process.children():
                with suppress(psutil.Error):
                    if any(f"kernel-{kernel_id}.json" in word for word in child.cmdline()):
                        return child
            return None

        return wait_until(find)

    def close(self):
        family = [self.process, *self.process.children(recursive=True)] if self.process.poll() is None else []
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Server(Service):
    """Always under a base URL, as on JupyterHub."""

    def __init__(self, folder, *options, app="jupyterlab", python=sys.executable, env=None, heartbeat=0.5):
        port, token = free_port(), secrets.token_hex()
        command = [str(python), "-m", app, "--no-browser", "--allow-root", "--expose-app-in-browser"]
        command += ["--ip=127.0.0.1", f"--port={port}", "--ServerApp.port_retries=0"]
        command += ["--ServerApp.base_url=/user/ada/", f"--IdentityProvider.token={token}"]
        command += [
            "--LabApp.extension_manager=readonly",
            f"--KernelRestarter.time_to_dead={heartbeat}",
            *options,
        ]
        super().__init__(folder, command, url=f"http://127.0.0.1:{port}/user/ada/", token=token, env=env)
        for plugin, values in _QUIET_LAB.items():
            self.configure(plugin, values)

    def configure(self, plugin, values):
        package, name = plugin.split(":")
        path = Path(self.env["JUPYTERLAB_SETTINGS_DIR"]) / package / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))

    def add_kernel(self, name, argv, *, language="python", env=None):
        folder = Path(self.env["JUPYTER_DATA_DIR"]) / "kernels" / name
        folder.mkdir(parents=True, exist_ok=True)
        spec = {
            "argv": [*map(str, argv), "-f", "{connection_file}"],
            "display_name": name,
            "language": language,
        }
        (folder / "kernel.json").write_text(json.dumps(spec | {"env": env or {}}))

    def write_notebook(self, name, sources, kernel="python3"):
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
        notebook.metadata.kernelspec = {"name": kernel, "display_name": kernel}
        nbformat.write(notebook, self.root / name)

    def end_sessions(self):
        for session in self.api("sessions"):
            self.api(f"sessions/{session['id']}", "DELETE")
