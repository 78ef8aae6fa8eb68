"""An MCP server as a worker uses it: list its tools, and call one at most once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from mcp import MCPError
from mcp import types as mcp_types
from mcp.client.oauth import AuthorizationRequiredError, Challenge, OAuthError
from mcp.shared.exceptions import ConnectionClosedError

from covey.backend import Backend
from covey.connections.oauth import ServerOAuth
from covey.connections.providers import identity
from covey.errors import ToolError
from covey.fields import DEFAULT_ACCOUNT
from covey.store import connections
from covey.store.store import outlasting
from covey_workers.mcp import results, transports
from covey_workers.mcp.delivery import Delivery, current
from covey_workers.mcp.elicitation import Asked, Reply, asked_by, asked_in
from covey_workers.mcp.pool import Owner, Pool
from covey_workers.mcp.reports import report
from covey_workers.mcp.session import Session
from covey_workers.mcp.troubles import Challenged, Failure, explain, trouble_of
from covey_workers.remote.listings import Listings
from covey_workers.remote.source import Catalogue, Offer
from covey_workers.remote.troubles import OutcomeUnknown, ServerDown
from covey_workers.tools.protocol import Result

T = TypeVar("T")

# The SDK logs what servers send, which may hold anything. Their faults are reported as health instead.
logging.getLogger("mcp").setLevel(logging.CRITICAL)
logging.getLogger("client").setLevel(logging.CRITICAL)

_EVERYONE = Owner("", None)
_DECLINED = "\n[Meanwhile the server asked the user for input. It cannot wait for an answer, so that was declined.]"


class _TryAgain(Exception):
    """The session or the token was stale, and the request may be sent again."""

    def __init__(self, trouble: Failure) -> None:
        self.trouble = trouble


class McpServer:
    def __init__(self, name: str, backend: Backend) -> None:
        declared = backend.config.mcp[name]
        self.name = name
        self.config = declared.resolved(name)
        self._declared_url = str(declared.url)
        self._store = backend.store
        self._folder = backend.settings.config_path.resolve().parent
        self._oauth = (
            ServerOAuth(name, declared, backend.vault, backend.settings.public_url) if declared.uses_oauth else None
        )
        self._pool = Pool(self._transport, declared.idle_timeout, declared.elicitation)
        self._listings = Listings()

    def connection_of(self, owner: Owner) -> str:
        return connections.connection_id(owner.tenant, owner.user, self._declared_url, owner.account)

    async def accounts_of(self, owner: Owner) -> list[str]:
        """Those that the user has connected."""
        family = self.connection_of(owner._replace(account=None))
        return await outlasting(lambda: connections.connected_accounts(self._store, family))

    async def identity_of(self, owner: Owner) -> str | None:
        with suppress(OAuthError):
            if self._oauth and (tokens := await self._oauth.auth(*owner).get_tokens()):
                return " in ".join(filter(None, identity(tokens.extra))) or None
        return None

    async def require_token(self, owner: Owner) -> None:
        """Raises `Challenged` if the user has none and could get one. Some servers list their tools to anyone."""
        if self._oauth and self.config.needs_consent:
            generation, auth = await self._generation(owner), self._oauth.auth(*owner)
            with suppress(OAuthError):  # It has no sign-in, or the call that needs one will say what is wrong.
                try:
                    await auth.get_access_token()
                except AuthorizationRequiredError:
                    await auth.discover()
                    raise Challenged(generation, None) from None

    async def close(self) -> None:
        await self._pool.close()

    async def catalogue(self, owner: Owner, hurried: bool) -> Catalogue:
        """From the cache if it can be. Raises `Challenged` or `ServerDown`."""
        generation = await self._generation(owner)
        if cached := self._pool.cached_catalogue(self._holder(owner), generation):
            return cached
        return await self._listings.get((owner, generation), lambda: self.probe(owner), hurried)

    async def probe(self, owner: Owner, answers: int = 0) -> Catalogue:
        """List the tools now, and report what was seen."""

        async def list_tools(session: Session, _: Delivery) -> Catalogue:
            async with asyncio.timeout(self.config.connect_timeout):
                return await session.list_tools()

        try:
            catalogue = await self._exchange(owner, list_tools, repeatable=True)
        except (Challenged, ServerDown, ToolError) as trouble:
            await report(self._store, self.name, owner, trouble, answers)
            raise ServerDown(str(trouble), transient=False) if isinstance(trouble, ToolError) else trouble from None
        await report(self._store, self.name, owner, catalogue, answers)
        return catalogue

    async def call(
        self, owner: Owner, tool: Offer, arguments: dict[str, Any], timeout: float, reply: Reply
    ) -> Result | Asked:
        """One round of a call. Raises `Challenged` or `ServerDown` only if it may be made again."""

        async def send(session: Session) -> mcp_types.CallToolResult | mcp_types.InputRequiredResult:
            return await (await session.client()).session.call_tool(
                tool.name,
                arguments,
                input_responses=reply.answers,
                request_state=reply.state,
                allow_input_required=True,
            )

        async def send_listed(session: Session) -> mcp_types.CallToolResult | mcp_types.InputRequiredResult:
            try:
                return await send(session)
            except MCPError as error:
                if error.code != mcp_types.HEADER_MISMATCH or (await session.client()).protocol_version < "2026-07-28":
                    raise
            # The SDK learns from a listing which arguments must also be sent as headers.
            await session.list_tools()
            return await send(session)

        async def call_tool(session: Session, delivery: Delivery) -> Result | Asked:
            declined = session.declined
            try:
                async with asyncio.timeout(timeout):
                    result = await send_listed(session)
            except MCPError as error:
                if asked := asked_by(error, reply, delivery):
                    return asked
                raise
            if isinstance(result, mcp_types.InputRequiredResult):
                return asked_in(result, delivery)
            if challenge := results.challenge_in(result, str(self.config.url)) if self._oauth else None:
                delivery.accepted, delivery.status = False, 401  # The server says that it did nothing.
                await self._replace_token(owner, delivery.token, challenge)
            converted = results.convert(result, delivery)
            return (
                converted if session.declined == declined else replace(converted, content=converted.content + _DECLINED)
            )

        try:
            return await self._exchange(owner, call_tool, repeatable=tool.idempotent, timed=True)
        except (Challenged, ServerDown) as trouble:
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
                asks = Challenged(generation, replaced.challenge)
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

    async def _unless_granted(self, owner: Owner, trouble: Failure, delivery: Delivery) -> Failure:
        """If the token that was refused has the scopes that the server asks for, asking the user again cannot help."""
        challenge = trouble.challenge if isinstance(trouble, Challenged) else None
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
        return _EVERYONE if self.config.shared else owner._replace(account=owner.account or DEFAULT_ACCOUNT)

    def _transport(self, owner: Owner, session: Session) -> AbstractAsyncContextManager[Any]:
        if self.config.command:
            return transports.over_stdio(self.config, self._folder, session.stderr_tail)
        return transports.over_http(self.config, self._oauth.auth(*owner) if self._oauth else None, session.close)


class _Replaced(Exception):
    """A result held a challenge, and there is a new token to try."""

    def __init__(self, challenge: Challenge) -> None:
        self.challenge = challenge
