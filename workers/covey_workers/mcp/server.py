"""An MCP server as a worker uses it: list its tools, and call one at most once."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, TypeVar

from mcp import MCPError
from mcp import types as mcp_types
from mcp.client.oauth import AuthorizationRequiredError, Challenge, OAuthError
from mcp.shared.exceptions import ConnectionClosedError

from covey.backend import Backend
from covey.connections.oauth import ServerOAuth
from covey.errors import CoveyError, ToolError
from covey.store import connections
from covey.store.store import outlasting
from covey_workers.mcp import results, transports
from covey_workers.mcp.delivery import Delivery, current
from covey_workers.mcp.fairness import FairLimit
from covey_workers.mcp.pool import Owner, Pool
from covey_workers.mcp.reports import report
from covey_workers.mcp.session import Catalogue, Session
from covey_workers.mcp.troubles import NeedsConsent, ServerDown, Trouble, explain, trouble_of
from covey_workers.tools.protocol import Result

T = TypeVar("T")

# The SDK logs what servers send, which may hold anything. Their faults are reported as health instead.
logging.getLogger("mcp").setLevel(logging.CRITICAL)
logging.getLogger("client").setLevel(logging.CRITICAL)

_EVERYONE = Owner("", None)


class OutcomeUnknown(CoveyError):
    """The call left, and no answer came."""


class _TryAgain(Exception):
    """The session or the token was stale, and the request may be sent again."""

    def __init__(self, trouble: Trouble) -> None:
        self.trouble = trouble


class McpServer:
    def __init__(self, name: str, backend: Backend) -> None:
        declared = backend.config.mcp[name]
        self.name = name
        self.config = declared.resolved(name)
        self.limit = FairLimit(declared.max_concurrency or math.inf)
        self._declared_url = str(declared.url)
        self._store = backend.store
        self._folder = backend.settings.config_path.resolve().parent
        self._oauth = (
            ServerOAuth(name, declared, backend.vault, backend.settings.public_url) if declared.uses_oauth else None
        )
        self._pool = Pool(self._transport, declared.idle_timeout)
        self._listing: dict[tuple[Owner, int], asyncio.Task[Catalogue]] = {}

    def connection_of(self, owner: Owner) -> str:
        return connections.connection_id(owner.tenant, owner.user, self._declared_url)

    async def close(self) -> None:
        await self._pool.close()

    async def catalogue(self, owner: Owner) -> Catalogue:
        """From the cache if it can be. Raises `NeedsConsent` or `ServerDown`."""
        generation = await self._generation(owner)
        if cached := self._pool.cached_catalogue(self._holder(owner), generation):
            return cached
        key = (owner, generation)
        if key not in self._listing:
            task = self._listing[key] = asyncio.create_task(self.probe(owner))
            task.add_done_callback(lambda done: (self._listing.pop(key), done.cancelled() or done.exception()))
        return await asyncio.shield(self._listing[key])

    async def probe(self, owner: Owner, answers: int = 0) -> Catalogue:
        """List the tools now, and report what was seen."""

        async def list_tools(session: Session, _: Delivery) -> Catalogue:
            async with asyncio.timeout(self.config.connect_timeout):
                return await session.list_tools()

        try:
            catalogue = await self._exchange(owner, list_tools, repeatable=True)
        except (NeedsConsent, ServerDown, ToolError) as trouble:
            await report(self._store, self.name, owner, trouble, answers)
            raise ServerDown(str(trouble), transient=False) if isinstance(trouble, ToolError) else trouble from None
        await report(self._store, self.name, owner, catalogue, answers)
        return catalogue

    async def call(self, owner: Owner, tool: mcp_types.Tool, arguments: dict[str, Any], timeout: float) -> Result:
        """Raises `NeedsConsent` or `ServerDown` only if the call may be made again."""

        async def call_tool(session: Session, delivery: Delivery) -> Result:
            async with asyncio.timeout(timeout):
                result = await (await session.client()).call_tool(tool.name, arguments)
            if challenge := results.challenge_in(result, str(self.config.url)) if self._oauth else None:
                delivery.accepted, delivery.status = False, 401  # The server says that it did nothing.
                await self._replace_token(owner, delivery.token, challenge)
            return results.convert(result, delivery)

        try:
            return await self._exchange(owner, call_tool, repeatable=results.is_repeatable(tool), timed=True)
        except (NeedsConsent, ServerDown) as trouble:
            await report(self._store, self.name, owner, trouble)
            raise

    async def _exchange(
        self,
        owner: Owner,
        request: Callable[[Session, Delivery], Awaitable[T]],
        *,
        repeatable: bool,
        timed: bool = False,
    ) -> T:
        with suppress(_TryAgain):
            return await self._attempt(owner, request, repeatable, timed)
        try:
            return await self._attempt(owner, request, repeatable, timed)
        except _TryAgain as again:
            raise again.trouble from None

    async def _attempt(
        self, owner: Owner, request: Callable[[Session, Delivery], Awaitable[T]], repeatable: bool, timed: bool
    ) -> T:
        # Read before the request, so that a consent that comes during it is not missed when the run parks.
        generation, holder = await self._generation(owner), self._holder(owner)
        async with self._pool.use(holder, generation) as session:
            stderr = session.stderr_tail if self.config.command else None
            try:
                async with asyncio.timeout(self.config.connect_timeout):
                    await session.client()
            except Exception as error:
                self._pool.retire(holder, session)
                trouble = trouble_of(error, session.opening, session.generation, stderr)
                raise await self._unless_granted(owner, trouble, session.opening) from None
            undo = current.set(delivery := Delivery())
            try:
                return await request(session, delivery)
            except _Replaced as replaced:
                refused = ServerDown("it refuses the application's token", transient=False)
                asks = NeedsConsent(generation, replaced.challenge)
                raise _TryAgain(asks if self.config.needs_consent else refused) from None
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
                trouble = await self._unless_granted(owner, trouble_of(error, delivery, generation, stderr), delivery)
                raise _TryAgain(trouble) if stale else trouble from None
            finally:
                current.reset(undo)

    async def _unless_granted(self, owner: Owner, trouble: Trouble, delivery: Delivery) -> Trouble:
        """If the token that was refused has the scopes that the server asks for, asking the user again cannot help."""
        challenge = trouble.challenge if isinstance(trouble, NeedsConsent) else None
        if self._oauth and challenge and challenge.insufficient_scope and challenge.scopes:
            with suppress(OAuthError):
                tokens = await self._oauth.auth(*owner).get_tokens()
                if tokens and tokens.access_token == delivery.token and set(challenge.scopes) <= set(tokens.scopes):
                    return ServerDown("it refuses a token that has the scopes that it asks for", transient=False)
        return trouble

    async def _replace_token(self, owner: Owner, token: str | None, challenge: Challenge) -> None:
        """Treat a challenge inside a result as the SDK treats one in a header."""
        if self._oauth:
            try:
                await self._oauth.auth(*owner).get_access_token(rejected_token=token, challenge=challenge)
            except AuthorizationRequiredError as error:
                error.challenge = challenge
                raise
        raise _Replaced(challenge)

    async def _generation(self, owner: Owner) -> int:
        if not self.config.needs_consent:
            return 0
        row = await outlasting(lambda: connections.read_connection(self._store, self.connection_of(owner)))
        return int(row["generation"]) if row else 0

    def _holder(self, owner: Owner) -> Owner:
        return _EVERYONE if self.config.shared else owner

    def _transport(self, owner: Owner, session: Session) -> AbstractAsyncContextManager[Any]:
        if self.config.command:
            return transports.over_stdio(self.config, self._folder, session.stderr_tail)
        return transports.over_http(self.config, self._oauth.auth(*owner) if self._oauth else None, session.close)


class _Replaced(Exception):
    """A result held a challenge, and there is a new token to try."""

    def __init__(self, challenge: Challenge) -> None:
        self.challenge = challenge
