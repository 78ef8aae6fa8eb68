"""Evidence of whether a request reached the server, which decides whether it may be sent again."""

import json
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

import anyio
import httpx2
from mcp.client.oauth import OAuthError

from covey.http import never_sent


@dataclass
class Delivery:
    written: bool = False
    """The transport took it."""
    accepted: bool = False
    """The server answered a POST with something other than a refusal."""
    status: int | None = None
    """Of the last POST's answer."""
    had_session: bool = False
    token: str | None = None

    @property
    def refused(self) -> bool:
        # Not a 5xx or a 408: a proxy may send those for a request that the server did run.
        return self.status is not None and 300 <= self.status < 500 and self.status != 408

    def never_ran(self, error: BaseException) -> bool:
        if not self.written:
            return True
        return not self.accepted and (self.refused or isinstance(error, OAuthError) or never_sent(error))


# The SDK runs a request's HTTP exchange in a copy of its sender's context.
current: ContextVar[Delivery | None] = ContextVar("delivery", default=None)


async def note_request(request: httpx2.Request) -> None:
    if (delivery := current.get()) and request.method == "POST":
        delivery.status = None
        delivery.had_session = "mcp-session-id" in request.headers or b"session" in request.url.query.lower()
        delivery.token = request.headers.get("authorization", "").partition(" ")[2] or None


async def note_response(response: httpx2.Response) -> None:
    if (delivery := current.get()) and response.request.method == "POST":
        delivery.status = response.status_code
        delivery.accepted |= not delivery.refused or await _is_the_calls_own_error(response)


async def _is_the_calls_own_error(response: httpx2.Response) -> bool:
    """Some servers put a tool's failure in the HTTP status too. That tool did run."""
    if response.status_code in (401, 403, 429) or "json" not in response.headers.get("content-type", ""):
        return False
    try:
        answer, asked = json.loads(await response.aread()), json.loads(response.request.content)
        return answer["id"] == asked["id"] and "session" not in str(answer["error"]).lower()
    except (ValueError, KeyError, TypeError):
        return False


class WatchedWrites:
    """A transport's write stream. The SDK closes it when the server goes away, and tells nobody else."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.closed = False

    async def send(self, message: Any, /) -> None:
        delivery = current.get() or Delivery()
        before, delivery.written = delivery.written, True
        try:
            await self._stream.send(message)
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):
            delivery.written, self.closed = before, True
            raise

    async def aclose(self) -> None:
        self.closed = True
        await self._stream.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
