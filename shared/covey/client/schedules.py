"""Schedules. Each is named by its id or by its name."""

from datetime import datetime
from decimal import Decimal
from typing import Unpack

from covey.client.duality import operation
from covey.client.exchange import Exchange, given, segment
from covey.client.runs import Settings
from covey.types import Page
from covey.types.schedules import Firing, Schedule, Times


class ScheduleOptions(Settings, total=False):
    """The optional fields of `POST /v1/schedules`."""

    timezone: str | None
    overlap: str | None
    catch_up: str | None
    max_backlog: int | None
    start_within: float | str | None
    jitter: float | str | None
    session: str | None
    project: str | None
    monthly_budget_usd: Decimal | str | float | None
    paused: bool | None


def _path(schedule: str, rest: str = "") -> str:
    return f"/v1/schedules/{segment(schedule)}{rest}"


class ScheduleOperations(Exchange):
    @operation
    async def set_schedule(self, name: str, cron: str, input: str, **options: Unpack[ScheduleOptions]) -> Schedule:
        """Create it, or replace the one of this name."""
        return await self._call(
            Schedule, "POST", "/v1/schedules", given({"name": name, "cron": cron, "input": input, **options})
        )

    @operation
    async def preview(
        self, cron: str, timezone: str = "UTC", *, after: datetime | str | None = None, count: int = 5
    ) -> list[datetime]:
        body = {"cron": cron, "timezone": timezone, "after": after, "count": count}
        return (await self._call(Times, "POST", "/v1/schedules/preview", body)).times

    @operation
    async def schedule(self, schedule: str) -> Schedule:
        return await self._call(Schedule, "GET", _path(schedule))

    @operation
    async def schedules(
        self, *, user: str | None = None, paused: bool | None = None, limit: int = 100, cursor: str | None = None
    ) -> Page[Schedule]:
        return await self._call(
            Page[Schedule], "GET", "/v1/schedules", user=user, paused=paused, limit=limit, cursor=cursor
        )

    @operation
    async def pause_schedule(self, schedule: str) -> Schedule:
        return await self._call(Schedule, "POST", _path(schedule, "/pause"))

    @operation
    async def resume_schedule(self, schedule: str) -> Schedule:
        return await self._call(Schedule, "POST", _path(schedule, "/resume"))

    @operation
    async def delete_schedule(self, schedule: str) -> Schedule:
        return await self._call(Schedule, "DELETE", _path(schedule))

    @operation
    async def run_schedule(self, schedule: str) -> Firing:
        """Fire it now."""
        return await self._call(Firing, "POST", _path(schedule, "/run"), once=True)

    @operation
    async def backfill(self, schedule: str, since: datetime | str, until: datetime | str) -> list[datetime]:
        """Queue the past instants in `[since, until)` that have had no run, and return them."""
        return (await self._call(Times, "POST", _path(schedule, "/backfill"), {"from": since, "to": until})).times

    @operation
    async def firings(self, schedule: str, *, limit: int = 50, cursor: str | None = None) -> Page[Firing]:
        """Latest first, skipped ones included."""
        return await self._call(Page[Firing], "GET", _path(schedule, "/history"), limit=limit, cursor=cursor)
