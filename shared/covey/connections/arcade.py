"""Arcade's HTTP API, as far as consent needs it. Nothing here sends a request twice."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, Field, ValidationError

from covey.config.servers import ArcadeConfig
from covey.config.tables import DEFAULT_TENANT
from covey.errors import CoveyError, describe_problems
from covey.http import concurrent_client, never_sent, options_for
from covey.redaction import describe, diagnostic, without_urls

M = TypeVar("M", bound=BaseModel)

_GRANTS = "/v1/admin/user_connections"


class ArcadeError(CoveyError):
    def __init__(self, message: str, status: int | None = None, *, sent: bool = True) -> None:
        super().__init__(without_urls(diagnostic(message)))
        self.status = status
        self.transient = status is None or status >= 500 or status in (408, 429)
        # Not a 5xx or a 408: a proxy may send those for a request that Arcade did run.
        self.never_ran = not sent or (status is not None and 300 <= status < 500 and status != 408)


class Authorization(BaseModel):
    """Without Arcade's `context`, which holds the user's token."""

    id: str | None = Field(default=None, max_length=500)
    status: str | None = None
    url: str | None = Field(default=None, repr=False)
    scopes: list[str] | None = None


class _Problem(BaseModel):
    message: str


class _Grant(BaseModel):
    id: str
    user_id: str


class _Grants(BaseModel):
    items: list[_Grant] | None
    total_count: int | None = None


def user_id(tenant: str, user: str | None) -> str:
    """Who a user is to Arcade, which knows no tenants. No two users get the same."""
    tenant_part, user_part = (text.replace("%", "%25").replace("/", "%2F") for text in (tenant, user or ""))
    return user_part if tenant == DEFAULT_TENANT and user else f"{tenant_part}/{user_part}"


class Arcade:
    def __init__(self, config: ArcadeConfig) -> None:
        url, key = config.resolved()
        self.config = config
        self._http = concurrent_client(base_url=url, headers={"Authorization": key}, timeout=None, **options_for(url))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def authorize(self, tool: str, user: str) -> Authorization:
        return await self.ask(Authorization, "POST", "/v1/tools/authorize", json={"tool_name": tool, "user_id": user})

    async def status(self, flow: str) -> str | None:
        return (await self.ask(Authorization, "GET", "/v1/auth/status", params={"id": flow})).status

    async def revoke_grants(self, user: str) -> None:
        # Arcade's clients spell the filter in two ways. Should it be ignored, the list has everyone's grants.
        theirs, offset, only = [], 0, {"user[id]": user, "user_id": user, "limit": 100}
        async with self._in_time():
            while (page := await self.request(_Grants, "GET", _GRANTS, params={**only, "offset": offset})).items:
                theirs += [grant.id for grant in page.items if grant.user_id == user]
                if (offset := offset + len(page.items)) >= (page.total_count or math.inf):
                    break
            for grant in theirs:
                await self._send("DELETE", f"{_GRANTS}/{quote(grant, safe='')}")

    async def ask(self, shape: type[M], method: str, path: str, **options: Any) -> M:
        """`request`, within `connect_timeout`."""
        async with self._in_time():
            return await self.request(shape, method, path, **options)

    async def request(self, shape: type[M], method: str, path: str, **options: Any) -> M:
        status, content = await self._send(method, path, **options)
        try:
            return shape.model_validate_json(content)
        except ValidationError as error:
            raise ArcadeError(
                f"HTTP {status}: an unexpected answer ({describe_problems(error.errors())})", status
            ) from None

    async def _send(self, method: str, path: str, **options: Any) -> tuple[int, bytes]:
        try:
            response = await self._http.request(method, path, **options)
        except Exception as error:
            raise ArcadeError(describe(error), sent=not never_sent(error)) from None
        if response.is_success:
            return response.status_code, response.content
        cause = ""
        with suppress(ValidationError):
            cause = _Problem.model_validate_json(response.content).message
        raise ArcadeError(f"HTTP {response.status_code}: {cause}".removesuffix(": "), response.status_code)

    @asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.config.connect_timeout):
                yield
        except TimeoutError:
            raise ArcadeError("no answer in time") from None
