from collections.abc import AsyncIterator, Callable
from typing import Annotated

from fastapi import APIRouter, Header, Path, Query, Request, Response
from sse_starlette import EventSourceResponse, ServerSentEvent

from covey.admission import idempotency_of
from covey.errors import invalid, not_found
from covey.fields import Label
from covey.store import endings, replay, submissions, views
from covey.store.database import Unavailable
from covey.store.retries import retry_matching
from covey.store.sessions.messages import send_message
from covey.store.sessions.records import get_session
from covey.store.sessions.turns import turn_alone
from covey.types import Message, Page, Run, RunRequest, RunStatus
from covey.types.retries import Retries, RetryRequest
from covey.types.sessions import Session
from covey_api.access import caller_of
from covey_api.bodies import documented, read_body, respond
from covey_api.queries import Cursor, Limit, Moment, WaitSeconds, seconds_of
from covey_api.services import services_of
from covey_api.transcript import messages_of

router = APIRouter(prefix="/v1/runs", tags=["runs"])

Position = Annotated[int, Query(ge=0, lt=2**31)]


async def _find(request: Request, run_id: str) -> Run:
    return await views.get_run(services_of(request).store, caller_of(request).tenant, run_id)


async def _settled(
    request: Request, run_id: str, wait: float, status: int = 200, known: Callable[[], Run] | None = None
) -> Response:
    services = services_of(request)
    run = await services.following.settled(run_id, lambda: _find(request, run_id), wait, known)
    await services.add_links(run.waits, caller_of(request))
    return respond(run, status)


async def _listed(request: Request, where: views.RunFilter, limit: int, cursor: str | None) -> Page[Run]:
    services = services_of(request)
    page = await views.list_runs(services.store, caller_of(request).tenant, where, limit=limit, cursor=cursor)
    await services.add_links((wait for run in page.data for wait in run.waits), caller_of(request))
    return page


def _in_session(body: RunRequest, session: Session) -> RunRequest:
    if body.user not in (None, session.user):
        raise invalid("user: a session's runs all act for its own user.")
    if body.start_at:
        raise invalid("start_at: it does not go with session_id. Use a schedule with a continuing session.")
    defaults = {name: getattr(session, name) for name in {"agent", "model", "goal"} - body.model_fields_set}
    return body.model_copy(update={**defaults, "user": session.user})


@router.post("", status_code=201, response_model=Run, openapi_extra=documented(RunRequest))
async def create_run(request: Request, wait: WaitSeconds = 0) -> Response:
    services, body = services_of(request), await read_body(request, RunRequest)
    caller, idempotency = caller_of(request), idempotency_of(request.headers.get("idempotency-key"), body)
    store, attend = services.store, services.backend.attend_to
    if body.session_id is None:
        if body.on_busy:
            raise invalid("on_busy: it goes with session_id.")
        new, start_at = await services.admit(caller, body), seconds_of(body.start_at)
        run_id = await submissions.submit_run(store, new, start_at=start_at, idempotency=idempotency, on_id=attend)
    else:
        session = await get_session(store, caller.tenant, body.session_id)
        new = await services.admit(caller, _in_session(body, session))
        run_id = await send_message(store, session.id, new, body.on_busy or session.on_busy, idempotency, attend)
    return await _settled(request, run_id, wait, 201, lambda: views.as_submitted(run_id, new))


@router.post("/retry", openapi_extra=documented(RetryRequest))
async def retry_runs(request: Request) -> Retries:
    """Continue many runs from their last steps. A batch's rows are retried through their batch."""
    services, body = services_of(request), await read_body(request, RetryRequest)
    return await retry_matching(services.store, caller_of(request).tenant, body, services.backend.attend_to)


@router.get("/{run_id}", response_model=Run)
async def get_run(request: Request, run_id: str, wait: WaitSeconds = 0) -> Response:
    backend = services_of(request).backend
    if wait and backend.broker.only_jobs is not None:
        backend.attend_to((await _find(request, run_id)).job_id)
    return await _settled(request, run_id, wait)


@router.get("")
async def list_runs(
    request: Request,
    status: RunStatus | None = None,
    agent: Label | None = None,
    user: Label | None = None,
    queue: Label | None = None,
    session_id: Label | None = None,
    schedule_id: Label | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    include_subagents: bool = False,
    include_batch_rows: bool = True,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Page[Run]:
    where = views.RunFilter(
        status,
        agent,
        user,
        queue,
        session_id=session_id,
        schedule_id=schedule_id,
        since=seconds_of(since),
        until=seconds_of(until),
        roots_only=not include_subagents,
        outside_batches=not include_batch_rows,
    )
    return await _listed(request, where, limit, cursor)


@router.get("/{run_id}/children")
async def list_children(
    request: Request, run_id: str, call_id: Label | None = None, limit: Limit = 100, cursor: Cursor = None
) -> Page[Run]:
    run = await _find(request, run_id)
    where = views.RunFilter(parent_id=run.id, group_id=call_id)
    return await _listed(request, where, limit, cursor)


@router.get("/{run_id}/messages")
async def list_messages(request: Request, run_id: str) -> Page[Message]:
    run = await _find(request, run_id)
    return Page(data=messages_of(await turn_alone(services_of(request).store, run.id)))


@router.get("/{run_id}/outputs/{call_id}", response_class=Response)
async def get_output(request: Request, run_id: str, call_id: Annotated[Label, Path()]) -> Response:
    """The whole of a tool result that was cut short in the transcript."""
    run = await _find(request, run_id)
    found = await replay.read_output(services_of(request).store, [run.id], call_id, 0, 2**30)
    if found is None:
        raise not_found("kept output", call_id)
    return Response(found[0], media_type="text/plain", headers={"X-Content-Type-Options": "nosniff"})


@router.get("/{run_id}/events", response_class=EventSourceResponse)
async def stream_events(
    request: Request,
    run_id: str,
    after: Position = 0,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**31)] = None,
) -> Response:
    services, run = services_of(request), await _find(request, run_id)
    services.backend.attend_to(run.job_id)

    async def events() -> AsyncIterator[ServerSentEvent]:
        try:
            async for event in services.following.events(run.tenant, run.id, last_event_id or after):
                yield ServerSentEvent(event.model_dump_json(), event=event.type, id=str(event.id) if event.id else None)
        except Unavailable:
            return  # The client resumes from its last id.

    return EventSourceResponse(events())


@router.post("/{run_id}/cancel")
async def cancel_run(request: Request, run_id: str) -> Run:
    run = await _find(request, run_id)
    await endings.cancel_run(services_of(request).store, run.tenant, run.id, run.parent_id)
    return await _find(request, run_id)


@router.post("/{run_id}/retry", response_model=Run)
async def retry_run(request: Request, run_id: str, wait: WaitSeconds = 0) -> Response:
    services, run = services_of(request), await _find(request, run_id)
    services.backend.attend_to(run.job_id)
    await endings.retry_run(services.store, run.tenant, run.id)
    return await _settled(request, run_id, wait)
