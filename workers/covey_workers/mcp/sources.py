"""A worker's MCP servers, as runs use them: each through the one account that the run is bound to."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from covey.backend import Backend
from covey.errors import CoveyError
from covey.fields import DEFAULT_ACCOUNT
from covey.journal import AccountBound
from covey.store.connection_waits import Ask
from covey_workers.history import Call
from covey_workers.mcp.elicitation import Dialogue
from covey_workers.mcp.pool import Owner
from covey_workers.mcp.reports import report
from covey_workers.mcp.server import McpServer
from covey_workers.mcp.troubles import Challenged
from covey_workers.outcomes import Parked
from covey_workers.remote.fairness import FairLimit
from covey_workers.remote.policy import choice_subject
from covey_workers.remote.source import Catalogue, Offer
from covey_workers.remote.troubles import NeedsChoice, NeedsConsent, ServerDown
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Result

_KEPT = ("error", "scope", "resource_metadata")
"""What a wait keeps of a challenge. The rest is free text from the server."""


class McpSource:
    def __init__(self, server: McpServer) -> None:
        self.server = server
        self.name = server.name
        self.config = server.config
        self.limit = FairLimit(server.config.max_concurrency or math.inf)

    async def catalogue(self, stretch: Stretch, *, hurried: bool) -> Catalogue:
        async with self._acting_for(stretch) as owner:
            return await self.server.catalogue(owner, hurried)

    async def call(self, stretch: Stretch, call: Call, tool: Offer, arguments: dict[str, Any]) -> Result | Parked:
        dialogue = Dialogue(stretch, call, self.name, may_ask=self.config.elicitation, repeatable=tool.idempotent)
        seconds = stretch.agent.tool_timeout
        async with self._acting_for(stretch) as owner:
            return await dialogue.hold(lambda reply: self.server.call(owner, tool, arguments, seconds, reply))

    async def require_consent(self, stretch: Stretch, call: Call, tool: Offer | None) -> None:
        async with self._acting_for(stretch) as owner:
            await self.server.access.require_token(owner)

    @asynccontextmanager
    async def _acting_for(self, stretch: Stretch) -> AsyncIterator[Owner]:
        owner = Owner(stretch.run.tenant, stretch.run.user_id)
        if self.config.needs_consent:
            owner = owner._replace(account=await self._bind(stretch, owner))
        try:
            yield owner
        except Challenged as refused:
            challenge, configured = refused.challenge, self.config.oauth and self.config.oauth.scopes
            params = {
                key: value[:2000] for key, value in (challenge.params if challenge else {}).items() if key in _KEPT
            }
            wants_more = challenge and challenge.insufficient_scope
            scopes = configured if configured and not wants_more else params.get("scope", "").split()
            ask = Ask(owner.account, self.name, scopes, params)
            raise NeedsConsent(self.server.access.connection_of(owner), refused.generation, ask) from None

    async def _bind(self, stretch: Stretch, owner: Owner) -> str | None:
        """The account that was named, else the only one, else the one that a person chose. None if there is none."""
        history = stretch.history
        if bound := history.accounts.get(self.name) or stretch.agent.accounts.get(self.name):
            return bound
        if (answer := history.answers.get(choice_subject(self.name))) and answer.action == "answer":
            accounts = [answer.value]
        elif not (accounts := await self.server.access.accounts_of(owner)):
            return None
        if len(accounts) > 1:
            raise NeedsChoice(
                {name: await self.server.access.identity_of(owner._replace(account=name)) for name in accounts}
            )
        if self.name not in history.accounts:  # Another call of this turn may have been first.
            stretch.record(AccountBound(self.name, accounts[0]))
        return history.accounts[self.name]


class Sources:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._sources: dict[str, McpSource] = {}
        self._probes: set[asyncio.Task[None]] = set()

    def source(self, name: str) -> McpSource:
        if name not in self._sources:
            self._sources[name] = McpSource(McpServer(name, self._backend))
        return self._sources[name]

    def server(self, name: str) -> McpServer:
        return self.source(name).server

    async def close(self) -> None:
        await asyncio.gather(*(source.server.close() for source in self._sources.values()))

    def start_probe(self, name: str, tenant: str, user: str | None, number: int) -> None:
        self._probes.add(task := asyncio.create_task(self._probe(name, Owner(tenant, user), number)))
        task.add_done_callback(self._probes.discard)

    async def _probe(self, name: str, owner: Owner, number: int) -> None:
        try:
            server = self.server(name)
        except CoveyError as error:
            return await report(self._backend.store, name, owner, error, number)
        if (accounts := await server.access.accounts_of(owner)) and DEFAULT_ACCOUNT not in accounts:
            owner = owner._replace(account=accounts[0])
        with suppress(Challenged, ServerDown):  # It has reported them.
            await server.probe(owner, number)
        return None
