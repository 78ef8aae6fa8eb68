"""An MCP server as a worker uses it: list its tools, and call one at most once."""

import asyncio
import logging
from dataclasses import replace
from typing import Any

from mcp import MCPError
from mcp import types as mcp_types

from covey.backend import Backend
from covey.errors import ToolError
from covey_workers.mcp import results
from covey_workers.mcp.access import Access
from covey_workers.mcp.delivery import Delivery
from covey_workers.mcp.elicitation import Asked, Reply, asked_by, asked_in
from covey_workers.mcp.exchanges import Exchanges
from covey_workers.mcp.pool import Owner
from covey_workers.mcp.reports import report
from covey_workers.mcp.session import Session
from covey_workers.mcp.troubles import Challenged
from covey_workers.remote.listings import Listings
from covey_workers.remote.source import Catalogue, Offer
from covey_workers.remote.troubles import ServerDown
from covey_workers.tools.protocol import Result

# The SDK logs what servers send, which may hold anything. Their faults are reported as health instead.
logging.getLogger("mcp").setLevel(logging.CRITICAL)
logging.getLogger("client").setLevel(logging.CRITICAL)

_DECLINED = "\n[Meanwhile the server asked the user for input. It cannot wait for an answer, so that was declined.]"


class McpServer:
    def __init__(self, name: str, backend: Backend) -> None:
        self.name = name
        self.config = backend.config.mcp[name].resolved(name)
        self.access = Access(name, backend)
        self._store = backend.store
        self._exchanges = Exchanges(self.config, self.access, backend.settings.config_path.resolve().parent)
        self._listings = Listings()

    async def close(self) -> None:
        await self._exchanges.close()

    async def catalogue(self, owner: Owner, hurried: bool) -> Catalogue:
        """From the cache if it can be. Raises `Challenged` or `ServerDown`."""
        generation = await self.access.generation(owner)
        if cached := self._exchanges.cached_catalogue(owner, generation):
            return cached
        return await self._listings.get((owner, generation), lambda: self.probe(owner), hurried)

    async def probe(self, owner: Owner, answers: int = 0) -> Catalogue:
        """List the tools now, and report what was seen."""

        async def list_tools(session: Session, _: Delivery) -> Catalogue:
            async with asyncio.timeout(self.config.connect_timeout):
                return await session.list_tools()

        try:
            catalogue = await self._exchanges.make(owner, list_tools, repeatable=True)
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
            if challenge := results.challenge_in(result, str(self.config.url)) if self.access.oauth else None:
                delivery.accepted, delivery.status = False, 401  # The server says that it did nothing.
                await self.access.replace_token(owner, delivery.token, challenge)
            converted = results.convert(result, delivery)
            return (
                converted if session.declined == declined else replace(converted, content=converted.content + _DECLINED)
            )

        try:
            return await self._exchanges.make(owner, call_tool, repeatable=tool.idempotent, timed=True)
        except (Challenged, ServerDown) as trouble:
            await report(self._store, self.name, owner, trouble)
            raise
