"""Keeps crash records and the near-the-limit choice with a notebook that is renamed, moved or deleted."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any

from jupyter_server.serverapp import ServerApp
from jupyter_server.services.contents.manager import ContentsManager

from jupyter_memwatch.recorder import notebooks
from jupyter_memwatch.recorder.journal import journals


def follow_renames(server: ServerApp) -> None:
    in_order = asyncio.Lock()

    def on_disk(path: str) -> str:
        return str(Path(server.root_dir, path.strip("/")))

    async def on_event(logger: Any, schema_id: str, data: dict[str, Any]) -> None:
        if data["action"] == "rename":
            old, new = on_disk(data["source_path"]), on_disk(data["path"])
        elif data["action"] == "delete":
            old, new = on_disk(data["path"]), None
        else:
            return
        async with in_order:
            # A kernel that isn't watched yet has no journal, and would start one under the old name.
            sessions = await server.session_manager.list_sessions()
            running = {session["kernel"]["id"]: on_disk(session["path"]) for session in sessions}
            await asyncio.to_thread(_note_move, old, new, running)

    assert server.event_logger
    server.event_logger.add_listener(schema_id=ContentsManager.event_schema_id, listener=on_event)


def _note_move(old: str, new: str | None, running: dict[str, str]) -> None:
    recorded = {journal.kernel_id: path for journal in journals() if (path := journal.notebook())}
    notebooks.note_move(old, new, running | recorded)
