"""The Jupyter server extension. It serves journals and the list of kernels, and never talks to a kernel."""

from __future__ import annotations

import asyncio

from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import url_path_join

from jupyter_memwatch.recorder.census import Census
from jupyter_memwatch.server.endings import note_deliberate_endings
from jupyter_memwatch.server.handlers import KernelsHandler, UpdateHandler
from jupyter_memwatch.server.renames import follow_renames


def _load_jupyter_server_extension(server: ServerApp) -> None:
    route = url_path_join(server.base_url, "memwatch/kernels")
    listing = {"census": Census(), "one_at_a_time": asyncio.Lock()}
    server.web_app.add_handlers(
        ".*$", [(route, KernelsHandler, listing), (f"{route}/([^/]+)/update", UpdateHandler)]
    )
    note_deliberate_endings(server.kernel_manager)
    follow_renames(server)
