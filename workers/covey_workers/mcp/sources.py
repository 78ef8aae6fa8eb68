"""A worker's MCP servers, and the tools that they give a run."""

import asyncio
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from covey.backend import Backend
from covey.errors import CoveyError
from covey_workers.mcp.policy import owner_of, react
from covey_workers.mcp.pool import Owner
from covey_workers.mcp.reports import report
from covey_workers.mcp.server import McpServer
from covey_workers.mcp.session import Catalogue
from covey_workers.mcp.tool import McpTool
from covey_workers.mcp.troubles import NeedsConsent, ServerDown
from covey_workers.outcomes import Failed, Parked
from covey_workers.stretch import Stretch


class Listed(NamedTuple):
    server: McpServer
    catalogue: Catalogue
    patterns: tuple[str, ...]

    def tools(self) -> list[McpTool]:
        allowed = [t for t in self.catalogue.tools if any(fnmatchcase(t.name, pattern) for pattern in self.patterns)]
        return [McpTool(self.server, tool) for tool in allowed]


class Sources:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._servers: dict[str, McpServer] = {}
        self._probes: set[asyncio.Task[None]] = set()

    def server(self, name: str) -> McpServer:
        if name not in self._servers:
            self._servers[name] = McpServer(name, self._backend)
        return self._servers[name]

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers.values()))

    async def list_for(self, stretch: Stretch, name: str) -> Listed | Parked | Failed | str:
        """A string says why the run goes on without the server."""
        declared, patterns = self._backend.config.mcp.get(name), tuple(stretch.agent.sources[name])
        if declared is None or not declared.granted_to(stretch.run.tenant):
            return Failed("config_error", f"This worker's covey.toml gives this tenant no MCP server {name!r}.")
        server = self.server(name)
        try:
            catalogue = await server.catalogue(owner_of(stretch))
            for pattern in patterns:
                if not any(fnmatchcase(tool.name, pattern) for tool in catalogue.tools):
                    raise ServerDown(f"it has no tool that matches {pattern!r}", transient=False)
        except (NeedsConsent, ServerDown) as trouble:
            return react(stretch, server, trouble, listing=True)
        return Listed(server, catalogue, patterns)

    def start_probe(self, name: str, tenant: str, user: str | None, number: int) -> None:
        self._probes.add(task := asyncio.create_task(self._probe(name, Owner(tenant, user), number)))
        task.add_done_callback(self._probes.discard)

    async def _probe(self, name: str, owner: Owner, number: int) -> None:
        try:
            server = self.server(name)
        except CoveyError as error:
            return await report(self._backend.store, name, owner, error, number)
        with suppress(NeedsConsent, ServerDown):  # It has reported them.
            await server.probe(owner, number)
        return None
