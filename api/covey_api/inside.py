"""The API as a client in its own process sees it. Pages and MCP tools use nothing else, so they can do no more."""

from typing import Any, TypeVar

import httpx2
from pydantic import BaseModel
from starlette.types import ASGIApp, Receive, Scope, Send

from covey.address import Address
from covey.client import AsyncClient
from covey.client.exchange import segment
from covey.errors import ApiError
from covey.types import Model
from covey_api.access import Caller

M = TypeVar("M", bound=BaseModel)


def path_of(*segments: str) -> str:
    return "/".join(["/v1", *map(segment, segments)])


class Inside(AsyncClient):
    def __init__(self, app: ASGIApp, caller: Caller) -> None:
        super().__init__(tenant=caller.tenant, retry_for=0, locate=lambda: Address("http://inside", "none"))
        self._app = app
        self.caller = caller

    async def _as_caller(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app({**scope, "covey.caller": self.caller}, receive, send)

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        if b"%2F" in request.url.raw_path.partition(b"?")[0]:  # The router would take it for the way to another route.
            raise ApiError(404, "not_found", "No id has a slash in it.")
        response = await httpx2.ASGITransport(self._as_caller).handle_async_request(request)
        await response.aread()
        return response

    async def read(self, model: type[M], path: str, **query: Any) -> M:
        return await self._call(model, "GET", path, **query)

    async def post(self, model: type[M], path: str, body: Any = None, key: str | None = None, **query: Any) -> M:
        return await self._call(model, "POST", path, body, key, **query)

    async def act(self, path: str, body: Any = None, method: str = "POST") -> None:
        await self._call(Model, method, path, body)

    async def relay(self, path: str, outer: Scope, receive: Receive, send: Send) -> None:
        """Answer another request with a GET of `path` and the same query, as a stream."""
        scope = {key: outer[key] for key in ("type", "asgi", "http_version", "scheme", "query_string")}
        await self._as_caller({**scope, "method": "GET", "path": path, "headers": []}, receive, send)
