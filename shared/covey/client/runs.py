"""Runs, and the files that they are given."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from datetime import date, datetime
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack

import httpx2

from covey.client.duality import iteration, operation
from covey.client.exchange import LONGEST_POLL, Exchange, Outage, Upload, given, key_of, segment
from covey.errors import ApiError, Unreachable
from covey.types import (
    Event,
    File,
    Message,
    Page,
    Run,
)
from covey.types.retries import Retries


class Settings(TypedDict, total=False):
    agent: str | None
    model: str | None
    user: str | None
    timeout: float | str | None
    max_turns: int | None
    budget_usd: Decimal | str | float | None
    priority: str | None
    queue: str | None
    output_schema: dict[str, Any] | None
    goal: str | None
    economy: bool | None
    finish_by: datetime | float | str | None
    accounts: dict[str, str] | None
    files: Sequence[str] | None
    metadata: dict[str, Any] | None


class RunOptions(Settings, total=False):
    """The optional fields of `POST /v1/runs`."""

    session_id: str | None
    on_busy: str | None
    stream: bool | None
    start_at: datetime | str | None
    idempotency_key: str | None


class RunFilters(TypedDict, total=False):
    status: str | None
    agent: str | None
    user: str | None
    queue: str | None
    session_id: str | None
    schedule_id: str | None
    since: date | str | None
    until: date | str | None
    include_subagents: bool
    include_batch_rows: bool


def _events_in(response: httpx2.Response) -> httpx2.EventSource:
    return httpx2.EventSource(response, max_event_size=None)


def _run_path(run_id: str, rest: str = "") -> str:
    return f"/v1/runs/{segment(run_id)}{rest}"


class RunOperations(Exchange):
    @operation
    async def submit(self, input: str, **options: Unpack[RunOptions]) -> Run:
        """Queue a run, and return it at once."""
        return await self._submit(input, options, wait=None)

    @operation
    async def run(self, input: str, **options: Unpack[RunOptions]) -> Run:
        """Queue a run, and return it once it ends or waits on a person. A failed run is not an exception."""
        run = await self._submit(input, options, wait=LONGEST_POLL)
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
    async def retry_runs(
        self,
        since: date | str,
        *,
        until: date | str | None = None,
        error_codes: Sequence[str] | str = (),
        agent: str | None = None,
        user: str | None = None,
        dry_run: bool = False,
    ) -> Retries:
        """Continue the runs that failed or timed out since a time, or within one such as "2h". Not batches' rows."""
        codes = [error_codes] if isinstance(error_codes, str) else list(error_codes)
        body = {"since": since, "until": until, "error_codes": codes, "agent": agent, "user": user, "dry_run": dry_run}
        total = Retries(retried=[], skipped=[], next_cursor=None)
        while True:
            page = await self._call(Retries, "POST", "/v1/runs/retry", given(body), once=not dry_run)
            total.retried += page.retried
            total.skipped += page.skipped
            if not page.next_cursor:
                return total
            body["cursor"] = page.next_cursor

    @operation
    async def runs(self, *, limit: int = 50, cursor: str | None = None, **filters: Unpack[RunFilters]) -> Page[Run]:
        """One page, newest first. Pass its `next_cursor` as `cursor` for the next."""
        return await self._call(Page[Run], "GET", "/v1/runs", limit=limit, cursor=cursor, **filters)

    @operation
    async def children(self, run_id: str, call_id: str | None = None) -> list[Run]:
        """All of a run's subagents in input order, or those of one `fan_out` call."""
        return await self._all(Page[Run], _run_path(run_id, "/children"), call_id=call_id, limit=1000)

    @operation
    async def messages(self, run_id: str) -> list[Message]:
        return (await self._call(Page[Message], "GET", _run_path(run_id, "/messages"))).data

    @operation
    async def output(self, run_id: str, call_id: str) -> str:
        """The whole of a tool result that was cut short in the transcript."""
        content = await self._fetch("GET", _run_path(run_id, f"/outputs/{segment(call_id)}"))
        return content.decode(errors="replace")

    @iteration
    async def events(self, run_id: str, after: int = 0) -> AsyncGenerator[Event, None]:
        """The run's events past the id `after`, until it ends. A broken stream is resumed with none skipped."""
        outage = Outage(self)
        while True:
            last = None
            try:
                request = self._request("GET", _run_path(run_id, "/events"), {"after": after})
                async with aclosing(self._stream(request, _events_in)) as stream:
                    async for event in stream:
                        last = Event.model_validate_json(event.data)
                        after, outage = last.id or after, Outage(self)
                        yield last
                if last.ends_run if last else (await self._call(Run, "GET", _run_path(run_id))).status.final:
                    return
                await self._sleep(0.1)  # The server is stopping.
            except (httpx2.TransportError, ApiError, Unreachable) as error:
                await outage.endure(error)

    @operation
    async def upload(self, path: str | PathLike[str], *, user: str | None = None) -> File:
        """Store a PDF or an image. Give its `id` in a run's `files`."""
        with open(path, "rb") as file:
            return await self._call(File, "POST", "/v1/files", Upload(Path(path).name, file, given({"user": user})))

    @operation
    async def delete_file(self, file_id: str) -> File:
        return await self._call(File, "DELETE", f"/v1/files/{segment(file_id)}")

    async def _submit(self, input: str, options: RunOptions, wait: int | None) -> Run:
        body = given({"input": input, **options})
        return await self._call(Run, "POST", "/v1/runs", body, key_of(body), wait=wait)

    async def _wait(self, run_id: str, timeout: float | None) -> Run:
        return await self._until_settled(Run, _run_path(run_id), timeout)
