"""Opens the three kinds of transport."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from covey.config import ServerConfig
from covey.http import concurrent_client
from covey_workers.mcp import delivery
from covey_workers.tools.paging import MAX_KEPT_BYTES

_KEEPER = str(Path(__file__).with_name("keeper.py"))
# Without these, most commands cannot find their interpreter or their cache.
_ALWAYS_GIVEN = ("PATH", "HOME")
_STDERR_KEPT = 8192


@asynccontextmanager
async def over_stdio(server: ServerConfig, folder: Path, stderr_tail: bytearray) -> AsyncIterator[Any]:
    given = ",".join([*_ALWAYS_GIVEN, *server.env])
    parameters = StdioServerParameters(
        command=sys.executable,
        args=["-I", _KEEPER, str(os.getpid()), given, str(server.command), *server.args],
        env=server.env,
        cwd=folder / (server.cwd or "."),
    )
    loop, (reader, writer) = asyncio.get_running_loop(), os.pipe()
    os.set_blocking(reader, False)

    def read_stderr() -> None:
        with suppress(BlockingIOError):
            stderr_tail.extend(os.read(reader, 65536))
            del stderr_tail[:-_STDERR_KEPT]

    loop.add_reader(reader, read_stderr)
    with open(writer, "w") as stderr:
        try:
            async with stdio_client(parameters, stderr) as streams:
                yield streams
        finally:
            loop.remove_reader(reader)
            read_stderr()
            os.close(reader)


@asynccontextmanager
async def over_http(
    server: ServerConfig, auth: httpx2.Auth | None, on_broken: Callable[[], None]
) -> AsyncIterator[Any]:
    async def watch_legacy_posts(response: httpx2.Response) -> None:
        # The SSE transport stops writing after a failed POST, and would leave the request waiting for ever.
        challenged = auth is not None and response.status_code in (401, 403)
        if server.transport == "sse" and response.request.method == "POST" and response.is_error and not challenged:
            on_broken()

    client = concurrent_client(
        headers=server.headers,
        auth=auth,
        timeout=httpx2.Timeout(None, connect=10),  # A tool's timeout bounds its call.
        event_hooks={"request": [delivery.note_request], "response": [delivery.note_response, watch_legacy_posts]},
    )
    url = str(server.url)
    if server.transport == "sse":
        async with sse_client(
            url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=MAX_KEPT_BYTES
        ) as streams:
            yield streams
    else:
        transport = streamable_http_client(
            url, http_client=client, keep_open_on_network_error=True, max_sse_event_size=MAX_KEPT_BYTES
        )
        async with client, transport as streams:
            yield streams
