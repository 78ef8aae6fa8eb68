"""One live connection to an MCP server, and the catalogue that it listed."""

import asyncio
import contextvars
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

from mcp import Client
from mcp import types as mcp_types

from covey_workers.mcp.delivery import Delivery, WatchedWrites, current
from covey_workers.mcp.results import is_repeatable
from covey_workers.remote.source import CATALOGUE_SECONDS, MAX_TOOLS, Catalogue, Offer
from covey_workers.usercode import first_of

_ME = mcp_types.Implementation(name="covey", version=version("covey"))


class Session:
    """The SDK wants one task to both open and close a client, so each session has one. Any task may call through it."""

    def __init__(
        self, transport: Callable[["Session"], AbstractAsyncContextManager[Any]], generation: int, elicits: bool
    ) -> None:
        self.generation = generation
        """Of the user's connection. After another consent or a logout, this session may be another account's."""
        self.users = 0
        self.stderr_tail = bytearray()
        self.opening = Delivery()
        self.declined = 0
        """How often the server has asked for input on the live connection."""
        self._elicits = elicits
        self._transport = transport
        self._writes: WatchedWrites | None = None
        self._catalogue: Catalogue | None = None
        self._listed_at = 0.0
        self._changes = 0
        self._closing = asyncio.Event()
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._own(), context=contextvars.Context())

    @property
    def usable(self) -> bool:
        return not (self._closing.is_set() or self.task.done() or (self._writes and self._writes.closed))

    @property
    def catalogue(self) -> Catalogue | None:
        """None if it must be listed again."""
        fresh = time.monotonic() - self._listed_at < CATALOGUE_SECONDS
        return self._catalogue if fresh else None

    async def client(self) -> Client:
        return self._client.result() if self._client.done() else await asyncio.shield(self._client)

    def close(self) -> None:
        if not self._closing.is_set() and not self._client.done():
            self.task.cancel()
        self._closing.set()

    async def list_tools(self) -> Catalogue:
        client, changes = await self.client(), self._changes
        tools: dict[str, mcp_types.Tool] = {}
        cursors: list[str | None] = [None]
        while client.server_capabilities.tools is not None:
            page = await client.list_tools(cursor=cursors[-1])
            tools = {tool.name: tool for tool in page.tools} | tools
            if not page.next_cursor:
                break
            if page.next_cursor in cursors or len(tools) > MAX_TOOLS:
                raise ValueError("its list of tools does not end")
            cursors.append(page.next_cursor)
        catalogue = Catalogue.of(
            Offer(tool.name, tool.description or tool.title, tool.input_schema, is_repeatable(tool))
            for tool in tools.values()
        )
        self._catalogue, self._listed_at = catalogue if changes == self._changes else None, time.monotonic()
        return catalogue

    def forget_catalogue(self) -> None:
        self._catalogue = None
        self._changes += 1

    async def _own(self) -> None:
        current.set(self.opening)
        failure: BaseException = ConnectionError("the connection was closed while it was being opened")
        try:
            # A result that breaks its own output schema is still the result of a call that ran.
            options: dict[str, Any] = {"cache": None, "validate_tool_results": False, "client_info": _ME}
            options["elicitation_callback"] = self._decline if self._elicits else None
            async with Client(self._watched(), message_handler=self._hear, **options) as client:
                self._client.set_result(client)
                listening = asyncio.create_task(self._listen(client))
                await self._closing.wait()
                listening.cancel()
                asyncio.get_running_loop().call_later(10, self.task.cancel)  # A server may never answer the goodbye.
        except Exception as error:
            failure = first_of(error)
        finally:
            if not self._client.done():
                self._client.set_exception(failure)
                self._client.exception()  # Marks it as seen, in case nobody is waiting any more.

    @asynccontextmanager
    async def _watched(self) -> AsyncIterator[Any]:
        async with self._transport(self) as (reads, writes):
            self._writes = WatchedWrites(writes)
            yield reads, self._writes

    async def _decline(self, *_: object, **__: object) -> mcp_types.ElicitResult:
        """Before revision 2026-07-28, the question lives only as long as its call, which a parked run cannot hold."""
        self.declined += 1
        return mcp_types.ElicitResult(action="decline")

    async def _hear(self, message: object) -> None:
        if isinstance(message, mcp_types.ToolListChangedNotification):
            self.forget_catalogue()

    async def _listen(self, client: Client) -> None:
        """From revision 2026-07-28 on, a server announces changes only to those who subscribe."""
        tools = client.server_capabilities.tools
        if client.protocol_version < "2026-07-28" or not (tools and tools.list_changed):
            return
        while self.usable:
            with suppress(Exception):
                async with client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self.forget_catalogue()
            await asyncio.sleep(5)
            self.forget_catalogue()  # Nothing that was missed meanwhile is sent again.
