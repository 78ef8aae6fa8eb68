from typing import Literal
from zoneinfo import ZoneInfo

from fastapi import Request, Response

from covey_api.inside import path_of
from covey_api.pages.dashboard.forms import back
from covey_api.pages.dashboard.visits import new_router, visit_of

router = new_router()


@router.get("/schedules")
async def list_schedules(request: Request) -> Response:
    visit = await visit_of(request)
    return await visit.page(
        "schedules.html", refresh=5, schedules=await visit.api.schedules(cursor=visit.query("cursor"))
    )


@router.get("/schedules/{schedule_id}")
async def show_schedule(request: Request, schedule_id: str) -> Response:
    visit = await visit_of(request)
    schedule = await visit.api.schedule(schedule_id)
    coming = [] if schedule.paused else await visit.api.preview(schedule.cron, schedule.timezone)
    return await visit.page(
        "schedule.html",
        refresh=3,
        schedule=schedule,
        coming=[moment.astimezone(ZoneInfo(schedule.timezone)) for moment in coming],
        firings=await visit.api.firings(schedule.id, cursor=visit.query("cursor")),
    )


@router.post("/schedules/{schedule_id}/{action}")
async def control_schedule(request: Request, schedule_id: str, action: Literal["pause", "resume", "run"]) -> Response:
    form = await (visit := await visit_of(request)).form()
    await visit.api.act(path_of("schedules", schedule_id, action))
    return back(form, action)
