"""What a client can do."""

import secrets
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from datetime import date, datetime
from decimal import Decimal
from typing import Any, TypedDict, Unpack
from urllib.parse import quote

import httpx2

from covey.client.duality import iteration, operation
from covey.client.exchange import Exchange, Outage
from covey.errors import ApiError, Unreachable
from covey.types import Agent, Budget, Connection, ConnectLink, Cost, Event, Message, Page, Run, Server, Wait, Worker

_LONGEST_POLL = 60


class RunOptions(TypedDict, total=False):
    """The optional fields of `POST /v1/runs`."""

    agent: str | None
    model: str | None
    user: str | None
    timeout: float | str | None
    max_turns: int | None
    budget_usd: Decimal | str | float | None
    priority: str | None
    queue: str | None
    output_schema: dict[str, Any] | None
    stream: bool | None
    start_at: datetime | str | None
    metadata: dict[str, Any] | None
    idempotency_key: str | None


class RunFilters(TypedDict, total=False):
    status: str | None
    agent: str | None
    user: str | None
    queue: str | None
    since: date | str | None
    until: date | str | None
    include_subagents: bool


def _segment(name: str) -> str:
    """One segment of a path, whatever the name holds."""
    return quote(name, safe="", errors="replace").replace(".", "%2E") or "%20"


def _run_path(run_id: str, rest: str = "") -> str:
    return f"/v1/runs/{_segment(run_id)}{rest}"


class Operations(Exchange):
    @operation
    async def submit(self, input: str, **options: Unpack[RunOptions]) -> Run:
        """Queue a run, and return it at once."""
        return await self._submit(input, options, wait=None)

    @operation
    async def run(self, input: str, **options: Unpack[RunOptions]) -> Run:
        """Queue a run, and return it once it ends or waits on a person. A failed run is not an exception."""
        run = await self._submit(input, options, wait=_LONGEST_POLL)
        return run if run.settled else await self._wait(run.id, None)

    @operation
    async def get(self, run_id: str) -> Run:
        return await self._call(Run, "GET", _run_path(run_id))

    @operation
    async def wait(self, run_id: str, timeout: float | None = None) -> Run:
        """The run once it ends or waits on a person, or as it stands after `timeout` seconds."""
        return await self._wait(run_id, timeout)

    @operation
    async def cancel(self, run_id: str) -> Run:
        """Cancel a run and its subagents."""
        return await self._call(Run, "POST", _run_path(run_id, "/cancel"))

    @operation
    async def retry(self, run_id: str) -> Run:
        """Continue a failed, timed-out or cancelled run from its last step."""
        return await self._call(Run, "POST", _run_path(run_id, "/retry"), once=True)

    @operation
    async def runs(self, *, limit: int = 50, cursor: str | None = None, **filters: Unpack[RunFilters]) -> Page[Run]:
        """One page, newest first. Pass its `next_cursor` as `cursor` for the next."""
        return await self._call(Page[Run], "GET", "/v1/runs", limit=limit, cursor=cursor, **filters)

    @operation
    async def children(self, run_id: str, call_id: str | None = None) -> list[Run]:
        """All of a run's subagents in input order, or those of one `fan_out` call."""
        children: list[Run] = []
        path, cursor = _run_path(run_id, "/children"), None
        while True:
            page = await self._call(Page[Run], "GET", path, call_id=call_id, limit=1000, cursor=cursor)
            children += page.data
            if not (cursor := page.next_cursor):
                return children

    @operation
    async def messages(self, run_id: str) -> list[Message]:
        return (await self._call(Page[Message], "GET", _run_path(run_id, "/messages"))).data

    @operation
    async def output(self, run_id: str, call_id: str) -> str:
        """The whole of a tool result that was cut short in the transcript."""
        content = await self._fetch("GET", _run_path(run_id, f"/outputs/{_segment(call_id)}"))
        return content.decode(errors="replace")

    @iteration
    async def events(self, run_id: str, after: int = 0) -> AsyncGenerator[Event, None]:
        """The run's events past the id `after`, until it ends. A broken stream is resumed with none skipped."""
        outage = Outage(self)
        while True:
            last = None
            try:
                request = self._request("GET", _run_path(run_id, "/events"), {"after": after})
                async with aclosing(self._stream(request)) as stream:
                    async for data in stream:
                        last = Event.model_validate_json(data)
                        after, outage = last.id or after, Outage(self)
                        yield last
                if last.ends_run if last else (await self._call(Run, "GET", _run_path(run_id))).status.final:
                    return
                await self._sleep(0.1)  # The server is stopping.
            except (httpx2.TransportError, ApiError, Unreachable) as error:
                await outage.endure(error)

    @operation
    async def costs(
        self, *, since: date | str | None = None, until: date | str | None = None, group_by: Sequence[str] | str = ()
    ) -> list[Cost]:
        """What was spent from `since` up to, but not including, `until`."""
        query = {"from": since, "to": until, "group_by": group_by if isinstance(group_by, str) else ",".join(group_by)}
        return (await self._call(Page[Cost], "GET", "/v1/costs", **query)).data

    @operation
    async def budgets(self, *, limit: int = 100, cursor: str | None = None) -> Page[Budget]:
        """Today's and this month's, of the tenant and its users."""
        return await self._call(Page[Budget], "GET", "/v1/budgets", limit=limit, cursor=cursor)

    @operation
    async def set_budget(self, budget_id: str, usd: Decimal | str | float) -> Budget:
        """Set a budget's cap. Runs that waited for it continue."""
        return await self._call(Budget, "POST", f"/v1/budgets/{_segment(budget_id)}", {"budget_usd": usd})

    @operation
    async def set_run_budget(self, run_id: str, usd: Decimal | str | float) -> Run:
        return await self._call(Run, "POST", _run_path(run_id, "/budget"), {"budget_usd": usd})

    @operation
    async def agents(self) -> list[Agent]:
        return (await self._call(Page[Agent], "GET", "/v1/agents")).data

    @operation
    async def workers(self) -> list[Worker]:
        return (await self._call(Page[Worker], "GET", "/v1/workers")).data

    @operation
    async def waits(self, *, user: str | None = None, limit: int = 100, cursor: str | None = None) -> Page[Wait]:
        """What waits on a person, oldest first."""
        return await self._call(Page[Wait], "GET", "/v1/waits", user=user, limit=limit, cursor=cursor)

    @operation
    async def skip(self, wait_id: str, reason: str | None = None) -> Wait:
        """Let a run go on without the server that it waits for. The model is told, with the reason."""
        body = {"action": "skip", "reason": reason}
        return await self._call(Wait, "POST", f"/v1/waits/{_segment(wait_id)}/resolve", body, once=True)

    @operation
    async def connect(
        self, server: str, *, user: str | None = None, return_url: str | None = None, switch_account: bool = False
    ) -> ConnectLink:
        """A link on which the user connects an MCP server."""
        body = {"server": server, "user": user, "return_url": return_url, "switch_account": switch_account}
        return await self._call(ConnectLink, "POST", "/v1/connections", body)

    @operation
    async def connection(self, connection_id: str) -> Connection:
        return await self._call(Connection, "GET", f"/v1/connections/{_segment(connection_id)}")

    @operation
    async def connections(
        self, *, user: str | None = None, server: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Page[Connection]:
        query: dict[str, Any] = {"user": user, "server": server, "limit": limit, "cursor": cursor}
        return await self._call(Page[Connection], "GET", "/v1/connections", **query)

    @operation
    async def disconnect(self, connection_id: str) -> Connection:
        """Forget a connection's tokens, and revoke them where the provider allows it."""
        return await self._call(Connection, "DELETE", f"/v1/connections/{_segment(connection_id)}")

    @operation
    async def servers(self, *, user: str | None = None) -> list[Server]:
        """The MCP servers, as a worker last saw each for this user."""
        return (await self._call(Page[Server], "GET", "/v1/servers", user=user)).data

    @operation
    async def check_server(self, name: str, *, user: str | None = None) -> Server:
        """Have a worker list a server's tools now."""
        return await self._call(Server, "POST", f"/v1/servers/{_segment(name)}/check", user=user, once=True)

    async def _submit(self, input: str, options: RunOptions, wait: int | None) -> Run:
        body: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        # Always a key, so that trying again after a lost answer cannot start a second run.
        key = body.pop("idempotency_key", None) or secrets.token_urlsafe(16)
        if not (key.isascii() and key.isprintable()):
            raise ApiError(422, "invalid_request", "idempotency_key: must be printable ASCII.")
        return await self._call(Run, "POST", "/v1/runs", {"input": input, **body}, key.strip(), wait=wait)

    async def _wait(self, run_id: str, timeout: float | None) -> Run:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            seconds = round(max(0, min(_LONGEST_POLL, deadline - time.monotonic())), 3)
            run = await self._call(Run, "GET", _run_path(run_id), wait=seconds)
            if run.settled or time.monotonic() >= deadline:
                return run
