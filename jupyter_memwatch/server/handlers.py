"""The route that the sidebar polls."""

from __future__ import annotations

import asyncio

from jupyter_core.utils import ensure_async
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from tornado import web

from jupyter_memwatch import codec
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.recorder.reader import check_kernel_id, parse_cursor, read_update


class UpdateHandler(APIHandler):
    auth_resource = "kernels"
    _track_activity = False  # an open sidebar must not keep an idle server from being culled

    @web.authenticated
    @authorized
    async def get(self, kernel_id: str) -> None:
        # The answer quotes the notebook's source.
        if not await ensure_async(self.authorizer.is_authorized(self, self.current_user, "read", "contents")):
            raise web.HTTPError(403, "User is not authorized to read on resource: contents.")
        cursor = self.get_query_argument("cursor", "", strip=False)
        try:
            check_kernel_id(kernel_id)
            parse_cursor(cursor)
        except Refusal as refusal:
            raise web.HTTPError(400, str(refusal)) from None
        if kernel_id not in self.kernel_manager:
            raise web.HTTPError(404, f"This server has no kernel {kernel_id}.")
        body = await asyncio.to_thread(lambda: codec.dumps(read_update(kernel_id, cursor)))
        self.set_header("Cache-Control", "no-store")
        self.finish(body)
