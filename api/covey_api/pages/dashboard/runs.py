import asyncio
from typing import Literal

from fastapi import Request, Response

from covey.errors import not_found
from covey.types import Run
from covey_api.inside import path_of
from covey_api.pages.dashboard.charts import Timeline
from covey_api.pages.dashboard.forms import back, idempotency_key, picked
from covey_api.pages.dashboard.rendering import redirect
from covey_api.pages.dashboard.transcripts import read_transcript
from covey_api.pages.dashboard.visits import new_router, visit_of

router = new_router()


@router.get("/runs")
async def list_runs(request: Request) -> Response:
    visit = await visit_of(request)
    filters = picked(request.query_params, "status", "agent", "user", "session_id", "schedule_id")
    rows = bool(filters or visit.query("rows"))  # One large batch would bury everything else.
    runs = await visit.api.runs(include_batch_rows=rows, cursor=visit.query("cursor"), **filters)
    refresh = None if visit.query("cursor") else 3
    return await visit.page("runs.html", refresh=refresh, runs=runs, filters=filters, agents=await visit.api.agents())


@router.get("/runs/new")
async def show_form(request: Request) -> Response:
    visit = await visit_of(request)
    return await visit.page("new_run.html", agents=await visit.api.agents())


@router.post("/runs")
async def start_run(request: Request) -> Response:
    form = await (visit := await visit_of(request)).form()
    body = picked(form, "input", "agent", "user", "budget_usd", "timeout")
    run = await visit.api.post(Run, "/v1/runs", body, idempotency_key(form))
    return redirect(f"/runs/{run.id}")


@router.get("/runs/{run_id}")
async def show_run(request: Request, run_id: str) -> Response:
    visit = await visit_of(request)
    # First, so that a page which says that it has ended, and is refreshed no more, has everything.
    run = await visit.api.get(run_id)
    tree, transcript = await asyncio.gather(
        visit.api.tree(run.id, call_id=visit.query("call"), status=visit.query("status"), cursor=visit.query("cursor")),
        read_transcript(visit.api, run.id, visit.query("after")),
    )
    refresh = None if run.status.final else 1
    values = {"run": run, "tree": tree, "timeline": Timeline(run, tree.data), "transcript": transcript}
    return await visit.page("run.html", refresh=refresh, **values)


@router.get("/runs/{run_id}/transcript")
async def show_transcript(request: Request, run_id: str) -> Response:
    """What the script puts under a subagent that is unfolded."""
    visit = await visit_of(request)
    run = await visit.api.get(run_id)
    transcript, refresh = await read_transcript(visit.api, run.id, None), None if run.status.final else 1
    return await visit.page("subagent.html", refresh=refresh, inbox_total=0, run=run, transcript=transcript)


@router.get("/runs/{run_id}/events/{number}")
async def show_event(request: Request, run_id: str, number: int) -> Response:
    """The whole of what the transcript cuts short."""
    visit = await visit_of(request)
    for event in (await visit.api.journal(run_id, limit=1, cursor=str(number - 1))).data:
        return await visit.page("event.html", event=event)
    raise not_found("event", str(number))


@router.get("/runs/{run_id}/json")
async def download_run(request: Request, run_id: str) -> Response:
    return (await visit_of(request)).download(path_of("runs", run_id))


@router.get("/runs/{run_id}/outputs/{call_id}")
async def download_output(request: Request, run_id: str, call_id: str) -> Response:
    return (await visit_of(request)).download(path_of("runs", run_id, "outputs", call_id))


@router.post("/runs/{run_id}/{action}")
async def control_run(request: Request, run_id: str, action: Literal["cancel", "retry", "budget"]) -> Response:
    form = await (visit := await visit_of(request)).form()
    await visit.api.act(path_of("runs", run_id, action), picked(form, "budget_usd"))
    return back(form, action)
