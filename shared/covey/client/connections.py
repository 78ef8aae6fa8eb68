"""Waits on a person, connections and MCP servers."""

from typing import Any

from covey.client.duality import operation
from covey.client.exchange import Exchange, segment
from covey.fields import DEFAULT_ACCOUNT
from covey.types import Page, Wait
from covey.types.connections import Connection, ConnectLink, Server


class ConnectionOperations(Exchange):
    @operation
    async def waits(self, *, user: str | None = None, limit: int = 100, cursor: str | None = None) -> Page[Wait]:
        """What waits on a person, oldest first."""
        return await self._call(Page[Wait], "GET", "/v1/waits", user=user, limit=limit, cursor=cursor)

    @operation
    async def skip(self, wait_id: str, reason: str | None = None) -> Wait:
        """Let a run go on without the server that it waits for. The model is told, with the reason."""
        return await self._resolve(wait_id, "skip", reason)

    @operation
    async def approve(self, wait_id: str) -> Wait:
        """Let one call be made, with the arguments that its wait shows."""
        return await self._resolve(wait_id, "approve", None)

    @operation
    async def deny(self, wait_id: str, reason: str | None = None) -> Wait:
        """The model is told, with the reason."""
        return await self._resolve(wait_id, "deny", reason)

    @operation
    async def answer(self, wait_id: str, value: Any = None) -> Wait:
        """Give a run the input that it asked for."""
        return await self._resolve(wait_id, "answer", None, value)

    async def _resolve(self, wait_id: str, action: str, reason: str | None, value: Any = None) -> Wait:
        body = {"action": action, "reason": reason, "value": value}
        return await self._call(Wait, "POST", f"/v1/waits/{segment(wait_id)}/resolve", body, once=True)

    @operation
    async def connect(
        self,
        server: str,
        *,
        user: str | None = None,
        account: str = DEFAULT_ACCOUNT,
        return_url: str | None = None,
        switch_account: bool = False,
    ) -> ConnectLink:
        """A link on which the user connects an MCP server. `account` is a name of your choice, for one of several."""
        whose = {"server": server, "user": user, "account": account}
        body = {**whose, "return_url": return_url, "switch_account": switch_account}
        return await self._call(ConnectLink, "POST", "/v1/connections", body)

    @operation
    async def connection(self, connection_id: str) -> Connection:
        return await self._call(Connection, "GET", f"/v1/connections/{segment(connection_id)}")

    @operation
    async def connections(
        self, *, user: str | None = None, server: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Page[Connection]:
        query: dict[str, Any] = {"user": user, "server": server, "limit": limit, "cursor": cursor}
        return await self._call(Page[Connection], "GET", "/v1/connections", **query)

    @operation
    async def disconnect(self, connection_id: str) -> Connection:
        """Forget a connection's tokens, and revoke them where the provider allows it."""
        return await self._call(Connection, "DELETE", f"/v1/connections/{segment(connection_id)}")

    @operation
    async def servers(self, *, user: str | None = None) -> list[Server]:
        """The MCP servers, as a worker last saw each for this user."""
        return (await self._call(Page[Server], "GET", "/v1/servers", user=user)).data

    @operation
    async def check_server(self, name: str, *, user: str | None = None) -> Server:
        """Have a worker list a server's tools now."""
        return await self._call(Server, "POST", f"/v1/servers/{segment(name)}/check", user=user, once=True)
