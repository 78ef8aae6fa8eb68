"""Arcade's HTTP API, as far as consent needs it. Nothing here sends a request twice."""

import asyncio
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from covey.config.servers import ArcadeConfig
from covey.config.tables import DEFAULT_TENANT
from covey.errors import CoveyError, describe_problems
from covey.http import concurrent_client, never_sent, options_for
from covey.redaction import describe, diagnostic, without_urls

M = TypeVar("M", bound=BaseModel)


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

    async def ask(self, shape: type[M], method: str, path: str, **options: Any) -> M:
        """`request`, within `connect_timeout`."""
        try:
            async with asyncio.timeout(self.config.connect_timeout):
                return await self.request(shape, method, path, **options)
        except TimeoutError:
            raise ArcadeError("no answer in time") from None

    async def request(self, shape: type[M], method: str, path: str, **options: Any) -> M:
        try:
            response = await self._http.request(method, path, **options)
        except Exception as error:
            raise ArcadeError(describe(error), sent=not never_sent(error)) from None
        status = response.status_code
        try:
            if response.is_success:
                return shape.model_validate_json(response.content)
            cause = _Problem.model_validate_json(response.content).message
        except ValidationError as error:
            cause = f"an unexpected answer ({describe_problems(error.errors())})" if response.is_success else ""
        raise ArcadeError(f"HTTP {status}: {cause}".removesuffix(": "), status)
