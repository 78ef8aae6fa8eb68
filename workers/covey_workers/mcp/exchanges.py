"""Sends a request to an MCP server, and sends it again only if that cannot repeat an effect."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Any, TypeVar

from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError

from covey.config import ServerConfig
from covey.errors import ToolError
from covey.fields import DEFAULT_ACCOUNT
from covey_workers.mcp import results, transports
from covey_workers.mcp.access import Access, TokenReplaced
from covey_workers.mcp.delivery import Delivery, current
from covey_workers.mcp.pool import Owner, Pool
from covey_workers.mcp.session import Session
from covey_workers.mcp.troubles import Challenged, Failure, explain, trouble_of
from covey_workers.remote.source import Catalogue
from covey_workers.remote.troubles import OutcomeUnknown, ServerDown

T = TypeVar("T")
Request = Callable[[Session, Delivery], Awaitable[T]]

_EVERYONE = Owner("", None)


class _TryAgain(Exception):
    """The session or the token was stale, and the request may be sent again."""

    def __init__(self, trouble: Failure) -> None:
        self.trouble = trouble


class Exchanges:
    def __init__(self, config: ServerConfig, access: Access, folder: Path) -> None:
        self._config, self._access, self._folder = config, access, folder
        self._pool = Pool(self._transport, config.idle_timeout, config.elicitation)

    async def close(self) -> None:
        await self._pool.close()

    def cached_catalogue(self, owner: Owner, generation: int) -> Catalogue | None:
        return self._pool.cached_catalogue(self._holder(owner), generation)

    async def make(self, owner: Owner, request: Request[T], *, repeatable: bool, timed: bool = False) -> T:
        """`timed`: a `TimeoutError` is the request's own, and no fault of the server."""
        with suppress(_TryAgain):
            return await self._attempt(owner, request, repeatable, timed)
        try:
            return await self._attempt(owner, request, repeatable, timed)
        except _TryAgain as again:
            raise again.trouble from None

    async def _attempt(self, owner: Owner, request: Request[T], repeatable: bool, timed: bool) -> T:
        # Read before the request, so that a consent that comes during it is not missed when the run parks.
        generation, holder = await self._access.generation(owner), self._holder(owner)
        async with self._pool.use(holder, generation) as session:
            stderr = session.stderr_tail if self._config.command else None
            try:
                async with asyncio.timeout(self._config.connect_timeout):
                    await session.client()
            except Exception as error:
                self._pool.retire(holder, session)
                trouble = trouble_of(error, session.opening, session.generation, stderr)
                raise await self._access.unless_granted(owner, trouble, session.opening) from None
            undo = current.set(delivery := Delivery())
            try:
                return await request(session, delivery)
            except TokenReplaced as replaced:
                refused = ServerDown("it refuses the application's token", transient=False)
                asks = Challenged(generation, replaced.challenge)
                raise _TryAgain(asks if self._config.needs_consent else refused) from None
            except Exception as error:
                if timed and isinstance(error, TimeoutError):
                    session.forget_catalogue()  # The listing that follows shows whether the whole server hangs.
                    raise
                # Some servers answer 400, not 404, for a session that they have forgotten.
                forgotten = delivery.had_session and not delivery.accepted and delivery.status in (400, 404)
                if stale := forgotten or isinstance(error, ConnectionClosedError | TimeoutError) or not session.usable:
                    self._pool.retire(holder, session)
                failed = delivery.status is not None and (delivery.status >= 500 or delivery.status in (401, 408, 429))
                if isinstance(error, MCPError) and not (stale or failed or results.is_lost_answer(error)):
                    raise ToolError(explain(error, delivery, None)) from None
                if not (repeatable or delivery.never_ran(error)):
                    raise OutcomeUnknown(explain(error, delivery, stderr)) from None
                trouble = trouble_of(error, delivery, generation, stderr)
                trouble = await self._access.unless_granted(owner, trouble, delivery)
                raise _TryAgain(trouble) if stale else trouble from None
            finally:
                current.reset(undo)

    def _holder(self, owner: Owner) -> Owner:
        return _EVERYONE if self._config.shared else owner._replace(account=owner.account or DEFAULT_ACCOUNT)

    def _transport(self, owner: Owner, session: Session) -> AbstractAsyncContextManager[Any]:
        if self._config.command:
            return transports.over_stdio(self._config, self._folder, session.stderr_tail)
        oauth = self._access.oauth
        return transports.over_http(self._config, oauth.auth(*owner) if oauth else None, session.close)
