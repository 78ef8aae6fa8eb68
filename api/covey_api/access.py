"""Who is calling. Everything under `/v1` passes through here, so no route can forget to ask."""

import hmac
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from fastapi import Request
from starlette import types as asgi
from starlette.datastructures import Headers

from covey.backend import Backend
from covey.config import DEFAULT_TENANT
from covey.errors import ApiError, forbidden, invalid
from covey.fields import NAME_PATTERN
from covey.keys import hash_of
from covey.store.database import Unavailable
from covey.store.keys import use_key
from covey.types.tenants import Scope
from covey_api.problems import problem, refusal_of

_OPEN_TO_READERS = {("POST", "/v1/schedules/preview"), ("POST", "/v1/sign-in-links")}
_RECHECK_SECONDS = 1


@dataclass(frozen=True)
class Caller:
    tenant: str
    key_id: str
    """What `caller_with_id` takes, for as long as the key is good."""
    scope: Scope = Scope.FULL
    operator: bool = False

    @property
    def read_only(self) -> bool:
        return self.scope is Scope.READ

    def require_full_scope(self) -> None:
        if self.read_only:
            raise forbidden("This key is read-only.", "read_only_key")

    def require_operator(self, to: str = "do this") -> None:
        if not self.operator:
            raise forbidden(f"Only the operator's key may {to}.", "operator_only")

    def acting_for(self, tenant: str) -> "Caller":
        if tenant == self.tenant:
            return self
        self.require_operator("act for another tenant")
        if not re.fullmatch(NAME_PATTERN, tenant):
            raise invalid("Covey-Tenant: expected a tenant's name.")
        return replace(self, tenant=tenant)


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["covey.caller"]
    return caller


async def caller_with_key(backend: Backend, key: str) -> Caller | None:
    if hmac.compare_digest(key.encode(errors="replace"), str(backend.settings.api_key).encode()):
        return _operator(backend)
    return await _tenant(backend, hash_of(key)) if key else None


async def caller_with_id(backend: Backend, key_id: str) -> Caller | None:
    """An id is no secret. Take it only from something that Covey signed, such as a cookie."""
    return operator if key_id == (operator := _operator(backend)).key_id else await _tenant(backend, key_id)


async def authenticate(backend: Backend, headers: Headers) -> Caller:
    """By `Authorization`, and by `Covey-Tenant`, with which the operator acts for a tenant."""
    scheme, _, key = headers.get("authorization", "").partition(" ")
    caller = await caller_with_key(backend, key.strip()) if scheme.lower() == "bearer" else None
    if caller is None:
        raise _unauthorized()
    return caller.acting_for(headers.get("covey-tenant", caller.tenant))


def _unauthorized() -> ApiError:
    return ApiError(401, "unauthorized", "Send a valid API key as `Authorization: Bearer KEY`.")


def _operator(backend: Backend) -> Caller:
    # The id changes with the key, so that a new key ends whatever was signed for the old one.
    return Caller(DEFAULT_TENANT, f"operator_{hash_of(str(backend.settings.api_key))[:16]}", operator=True)


async def _tenant(backend: Backend, hash_or_id: str) -> Caller | None:
    row = await use_key(backend.store, hash_or_id)
    return Caller(row["tenant"], row["id"], Scope(row["scope"])) if row else None


class _Revoked(Exception):
    pass


class RequireKey:
    def __init__(self, app: asgi.ASGIApp, backend: Backend) -> None:
        self._app = app
        self._backend = backend

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith("/v1"):
            return await self._app(scope, receive, send)
        try:
            if "covey.caller" not in scope:  # The dashboard and /mcp call from within this process, and say for whom.
                scope["covey.caller"] = await authenticate(self._backend, Headers(scope=scope))
            caller: Caller = scope["covey.caller"]
            if scope["method"] not in ("GET", "HEAD") and (scope["method"], scope["path"]) not in _OPEN_TO_READERS:
                caller.require_full_scope()
        except (ApiError, Unavailable) as error:
            return await problem(refusal_of(error))(scope, receive, send)
        if caller.operator:
            return await self._app(scope, receive, send)
        return await self._while_valid(caller, scope, receive, send)

    async def _while_valid(self, caller: Caller, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        """A stream or a long poll can outlast its key. It is then broken off, so that it cannot pass for complete."""
        checked_at, begun = time.monotonic(), False

        async def checked_send(message: asgi.Message) -> None:
            nonlocal checked_at, begun
            if time.monotonic() - checked_at > _RECHECK_SECONDS:
                with suppress(Unavailable):
                    if await caller_with_id(self._backend, caller.key_id) is None:
                        raise _Revoked
                checked_at = time.monotonic()
            begun = True
            await send(message)

        try:
            await self._app(scope, receive, checked_send)
        except* _Revoked:
            if not begun:
                await problem(_unauthorized())(scope, receive, send)
