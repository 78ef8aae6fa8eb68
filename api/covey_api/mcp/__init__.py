"""Covey as an MCP server, at `/mcp`."""

import asyncio
from importlib import import_module
from typing import Any

from fastapi import Request
from starlette.types import Receive, Scope, Send

from covey_api.access import authenticate
from covey_api.inside import Inside
from covey_api.services import services_of


class Endpoint:
    """The MCP SDK takes most of a second to import, so that is left to the first request, and to a thread."""

    _server: Any = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        caller = scope["covey.caller"] = await authenticate(services_of(request).backend, request.headers)
        self._server = self._server or await asyncio.to_thread(import_module, f"{__name__}.server")
        await self._server.answer(Inside(request.app, caller), scope, receive, send)
