"""One live connection to an MCP server, and the catalogue that it listed."""

import asyncio
import contextvars
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from mcp import Client
from mcp import types as mcp_types

from covey_workers.mcp.delivery import Delivery, WatchedWrites, current

_CATALOGUE_SECONDS = 300
_MAX_TOOLS = 50_000
_ME = mcp_types.Implementation(name="covey", version=version("covey"))


@dataclass(frozen=True, eq=False)
class Catalogue:
    tools: tuple[mcp_types.Tool, ...]
    listed_at: float


class Session:
    """The SDK wants one task to both open and close a client, so each session has one. Any task may call through it."""

    def __init__(self, transport: Callable[["Session"], AbstractAsyncContextManager[Any]], generation: int) -> None:
        self.generation = generation
        """Of the user's connection. After another consent or a logout, this session may be another account's."""
        self.users = 0
        self.stderr_tail = bytearray()
        self.opening = Delivery()
        self._transport = transport
        self._writes: WatchedWrites | None = None
        self._catalogue: Catalogue | None = None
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
        fresh = self._catalogue and time.monotonic() - self._catalogue.listed_at < _CATALOGUE_SECONDS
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
            if page.next_cursor in cursors or len(tools) > _MAX_TOOLS:
                raise ValueError("its list of tools does not end")
            cursors.append(page.next_cursor)
        # Sorted, so that the prompt is the same whichever order a server lists in.
        catalogue = Catalogue(tuple(tools[name] for name in sorted(tools)), time.monotonic())
        self._catalogue = catalogue if changes == self._changes else None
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
            async with Client(self._watched(), message_handler=self._hear, **options) as client:
                self._client.set_result(client)
                listening = asyncio.create_task(self._listen(client))
                await self._closing.wait()
                listening.cancel()
                asyncio.get_running_loop().call_later(10, self.task.cancel)  # A server may never answer the goodbye.
        except Exception as error:
            failure = _leaf(error)
        finally:
            if not self._client.done():
                self._client.set_exception(failure)
                self._client.exception()  # Marks it as seen, in case nobody is waiting any more.

    @asynccontextmanager
    async def _watched(self) -> AsyncIterator[Any]:
        async with self._transport(self) as (reads, writes):
            self._writes = WatchedWrites(writes)
            yield reads, self._writes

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


def _leaf(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
