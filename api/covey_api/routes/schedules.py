import time
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from covey import cron
from covey.errors import invalid
from covey.fields import Label
from covey.store.schedules import controls, views
from covey.store.schedules.launch import request_of
from covey.types import Page
from covey.types.schedules import Backfill, Firing, PreviewRequest, Schedule, ScheduleRequest, Times
from covey_api.access import caller_of
from covey_api.bodies import documented, read_body
from covey_api.queries import Limit
from covey_api.services import services_of

router = APIRouter(prefix="/v1/schedules", tags=["schedules"])


def _seconds(moment: datetime, field: str) -> float:
    if not 1971 <= moment.year <= 9000:
        raise invalid(f"{field}: must lie between the years 1971 and 9000.")
    return moment.timestamp()


def _times(instants: list[float]) -> Times:
    return Times(times=[datetime.fromtimestamp(instant, UTC) for instant in instants])


@router.post(
    "",
    status_code=201,
    responses={200: {"model": Schedule, "description": "Replaced"}},
    openapi_extra=documented(ScheduleRequest),
)
async def upsert_schedule(request: Request, response: Response) -> Schedule:
    """One of this name is replaced, with status 200, and keeps its id and history."""
    services, caller, body = services_of(request), caller_of(request), await read_body(request, ScheduleRequest)
    await services.admit(caller, request_of(body), budgeted=body.monthly_budget_usd is not None)
    schedule_id, new = await controls.upsert(
        services.store, caller.tenant, body.name, body, by_operator=caller.operator, paused=body.paused
    )
    response.status_code = 201 if new else 200
    return await get_schedule(request, schedule_id)


@router.post("/preview", openapi_extra=documented(PreviewRequest))
async def preview(request: Request) -> Times:
    body = await read_body(request, PreviewRequest)
    after = _seconds(body.after, "after") if body.after else time.time()
    return _times(list(islice(cron.instants(body.cron, body.timezone, after), body.count)))


@router.get("")
async def list_schedules(
    request: Request,
    user: Label | None = None,
    paused: bool | None = None,
    limit: Limit = 100,
    cursor: Annotated[str | None, Query(pattern=r"^([0-9a-f]{2}){1,1020}$")] = None,
) -> Page[Schedule]:
    store, tenant = services_of(request).store, caller_of(request).tenant
    return await views.list_schedules(store, tenant, limit, cursor, user_id=user, paused=paused)


@router.get("/{schedule}")
async def get_schedule(request: Request, schedule: str) -> Schedule:
    """By id or by name, as in all these routes."""
    return await views.get_schedule(services_of(request).store, caller_of(request).tenant, schedule)


@router.delete("/{schedule}")
async def delete_schedule(request: Request, schedule: str) -> Schedule:
    found = await get_schedule(request, schedule)
    await controls.delete(services_of(request).store, found.id)
    return found


@router.post("/{schedule}/pause")
async def pause_schedule(request: Request, schedule: str) -> Schedule:
    await controls.set_paused(services_of(request).store, (await get_schedule(request, schedule)).id, True)
    return await get_schedule(request, schedule)


@router.post("/{schedule}/resume")
async def resume_schedule(request: Request, schedule: str) -> Schedule:
    await controls.set_paused(services_of(request).store, (await get_schedule(request, schedule)).id, False)
    return await get_schedule(request, schedule)


@router.post("/{schedule}/run", status_code=201)
async def run_now(request: Request, schedule: str) -> Firing:
    """Fire it now, even if it is paused. `overlap` applies."""
    services, found = services_of(request), await get_schedule(request, schedule)
    at = await controls.run_now(services.store, services.config, found.id)
    return (await views.list_firings(services.store, found.id, 1, at)).data[0]


@router.post("/{schedule}/backfill", openapi_extra=documented(Backfill))
async def backfill(request: Request, schedule: str) -> Times:
    """Queue the past instants of a range that have had no run, and list them."""
    services, body = services_of(request), await read_body(request, Backfill)
    found = await get_schedule(request, schedule)
    if body.until <= body.since:
        raise invalid("to: must be later than `from`.")
    span = _seconds(body.since, "from"), _seconds(body.until, "to")
    return _times(await controls.backfill(services.store, services.config, found.id, *span))


@router.get("/{schedule}/history")
async def list_firings(
    request: Request, schedule: str, limit: Limit = 50, cursor: Annotated[float | None, Query(ge=0, le=1e12)] = None
) -> Page[Firing]:
    found = await get_schedule(request, schedule)
    return await views.list_firings(services_of(request).store, found.id, limit, cursor)
