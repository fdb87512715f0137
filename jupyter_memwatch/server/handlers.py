"""The routes that the sidebar polls."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from jupyter_core.utils import ensure_async
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from tornado import web

from jupyter_memwatch import codec
from jupyter_memwatch.errors import Refusal
from jupyter_memwatch.probes.kernels import KernelProcess
from jupyter_memwatch.recorder.census import Activities, Census, activities_in, ask_their_servers
from jupyter_memwatch.recorder.reader import check_kernel_id, parse_cursor, read_update


class _Handler(APIHandler):
    auth_resource = "kernels"
    _track_activity = False  # an open sidebar must not keep an idle server from being culled

    async def may(self, action: str, resource: str) -> bool:
        return await ensure_async(self.authorizer.is_authorized(self, self.current_user, action, resource))

    async def require_contents(self) -> None:
        """The answers quote notebooks' names and source."""
        if not await self.may("read", "contents"):
            raise web.HTTPError(403, "User is not authorized to read on resource: contents.")

    def answer(self, body: str) -> None:
        self.set_header("Cache-Control", "no-store")
        self.finish(body)


class KernelsHandler(_Handler):
    def initialize(self, census: Census, one_at_a_time: asyncio.Lock) -> None:
        self._census, self._one_at_a_time = census, one_at_a_time

    @web.authenticated
    @authorized
    async def get(self) -> None:
        await self.require_contents()
        kernels = await ensure_async(self.kernel_manager.list_kernels())
        own = activities_in(kernels, await self.session_manager.list_sessions())

        def ask(found: Iterable[KernelProcess]) -> Activities:
            return {**ask_their_servers(one for one in found if one.kernel_id not in own), **own}

        async with self._one_at_a_time:
            census = await asyncio.to_thread(self._census.take, ask)
        if not await self.may("execute", "kernels"):  # whoever can't run code sees only this server's
            census = replace(census, kernels=tuple(one for one in census.kernels if one.kernel_id in own))
        self.answer(codec.dumps(census))


class UpdateHandler(_Handler):
    @web.authenticated
    @authorized
    async def get(self, kernel_id: str) -> None:
        await self.require_contents()
        cursor = self.get_query_argument("cursor", "", strip=False)
        try:
            check_kernel_id(kernel_id)
            parse_cursor(cursor)
        except Refusal as refusal:
            raise web.HTTPError(400, str(refusal)) from None
        if kernel_id not in self.kernel_manager:
            raise web.HTTPError(404, f"This server has no kernel {kernel_id}.")
        self.answer(await asyncio.to_thread(lambda: codec.dumps(read_update(kernel_id, cursor))))
