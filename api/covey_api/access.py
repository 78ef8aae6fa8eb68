"""Who is calling. Everything under `/v1` passes through here, so no route can forget to ask."""

import hmac
from dataclasses import dataclass

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from covey.backend import Backend
from covey.config import DEFAULT_TENANT
from covey.errors import ApiError
from covey_api.problems import problem


@dataclass(frozen=True)
class Caller:
    tenant: str


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["covey.caller"]
    return caller


class RequireKey:
    def __init__(self, app: ASGIApp, backend: Backend) -> None:
        self._app = app
        self._key = str(backend.settings.api_key).encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"].startswith("/v1"):
            header = next((value for name, value in scope["headers"] if name == b"authorization"), b"")
            scheme, _, key = header.partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(key.strip(), self._key):
                refusal = ApiError(401, "unauthorized", "Send a valid API key as `Authorization: Bearer KEY`.")
                return await problem(refusal)(scope, receive, send)
            scope["covey.caller"] = Caller(DEFAULT_TENANT)
        return await self._app(scope, receive, send)
