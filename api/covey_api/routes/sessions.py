from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request

from covey.admission import idempotency_of, require_small
from covey.errors import ApiError, invalid
from covey.fields import Label
from covey.store import trash, views
from covey.store.sessions import records
from covey.store.sessions.turns import Turn, turn_alone, turns_before
from covey.types import Message, Page, Run, RunRequest
from covey.types.sessions import Session, SessionChange, SessionRequest, Source
from covey_api.access import caller_of
from covey_api.bodies import documented, read_body
from covey_api.queries import Cursor, Limit
from covey_api.services import services_of
from covey_api.transcript import messages_of

router = APIRouter(prefix="/v1/sessions", tags=["sessions"])

_INHERITED = {"agent", "model", "goal", "on_busy", "project", "metadata"}


@router.post("", status_code=201, openapi_extra=documented(SessionRequest))
async def create_session(request: Request) -> Session:
    return await _create(request, await read_body(request, SessionRequest), None)


@router.post("/{session_id}/fork", status_code=201, openapi_extra=documented(SessionRequest))
async def fork_session(request: Request, session_id: str) -> Session:
    """A new session with a copy of the runs that have ended, or of those up to `from_run`."""
    return await _create(request, await read_body(request, SessionRequest), await get_session(request, session_id))


async def _create(request: Request, body: SessionRequest, origin: Session | None) -> Session:
    store, tenant = services_of(request).store, caller_of(request).tenant
    fields, source, user = body.model_dump(exclude={"user", "source"}, exclude_unset=True), str(body.source), body.user
    run = await views.get_run(store, tenant, body.from_run) if body.from_run else None
    if run and (run.parent_id or not run.status.final or (origin and run.session_id != origin.id)):
        raise invalid("from_run: it must be a root run that has ended" + ", of this session." * bool(origin))
    origin = origin or (await get_session(request, run.session_id) if run and run.session_id else None)
    if parent := origin or run:
        if user not in (None, parent.user):
            raise invalid("user: a conversation stays with its user.")
        fields = (origin.model_dump(include=_INHERITED) if origin else {"agent": parent.agent}) | fields
        user, source = parent.user, Source.BATCH if run and run.batch_id else source
    await _check(request, fields, user)
    idempotency = idempotency_of(request.headers.get("idempotency-key"), body, origin.id if origin else "")
    turns = await _inheritance(request, origin, run)
    return await get_session(
        request, await records.create_session(store, (tenant, user), source, fields, turns, idempotency)
    )


async def _inheritance(request: Request, origin: Session | None, run: Run | None) -> list[Turn]:
    store = services_of(request).store
    last = await turn_alone(store, run.id) if run else None
    if origin is None:
        return [last] if last else []
    end = (await turn_alone(store, origin.active_run_id)).position if origin.active_run_id else origin.turns
    return [turn async for turn in turns_before(store, origin.id, min(end, last.position + 1) if last else end)][::-1]


async def _check(request: Request, fields: dict[str, Any], user: str | None) -> None:
    require_small(metadata=fields.get("metadata"))
    if fields.get("model") or fields.get("agent"):
        asked = RunRequest(input="?", agent=fields.get("agent", "default"), model=fields.get("model"), user=user)
        try:
            await services_of(request).admit(caller_of(request), asked)
        except ApiError as refusal:
            if asked.model or refusal.code != "unknown_model":  # Each run may still name one.
                raise


@router.get("")
async def list_sessions(
    request: Request,
    user: Label | None = None,
    source: Source | None = None,
    project: Label | None = None,
    pinned: bool | None = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Page[Session]:
    store, tenant = services_of(request).store, caller_of(request).tenant
    return await records.list_sessions(
        store, tenant, limit, cursor, user_id=user, source=source, project=project, pinned=pinned
    )


@router.get("/{session_id}")
async def get_session(request: Request, session_id: str) -> Session:
    return await records.get_session(services_of(request).store, caller_of(request).tenant, session_id)


@router.get("/{session_id}/messages")
async def list_messages(
    request: Request, session_id: str, limit: Limit = 100, cursor: Annotated[int | None, Query(ge=0, lt=2**31)] = None
) -> Page[Message]:
    """Those of the latest `limit` runs, oldest first. The cursor leads to earlier runs. No summary replaces any."""
    session, turns = await get_session(request, session_id), []
    async with aclosing(
        turns_before(services_of(request).store, session.id, session.turns if cursor is None else cursor)
    ) as earlier:
        async for turn in earlier:
            turns.append(turn)
            if len(turns) > limit:
                break
    page = Page.of(turns, limit, lambda turn: str(turn.position))
    return Page(
        data=[message for turn in reversed(page.data) for message in messages_of(turn)], next_cursor=page.next_cursor
    )


@router.patch("/{session_id}", openapi_extra=documented(SessionChange))
async def change_session(request: Request, session_id: str) -> Session:
    fields = (await read_body(request, SessionChange)).model_dump(exclude_unset=True)
    session = await get_session(request, session_id)
    if fields.keys() & {"agent", "model", "metadata"}:
        await _check(request, session.model_dump(include=_INHERITED) | fields, session.user)
    await records.change_session(services_of(request).store, caller_of(request).tenant, session.id, fields)
    return await get_session(request, session_id)


@router.delete("/{session_id}")
async def delete_session(request: Request, session_id: str) -> Session:
    """With its runs and their transcripts. What they cost stays in the ledger."""
    session = await get_session(request, session_id)
    await trash.delete_session(services_of(request).store, caller_of(request).tenant, session.id)
    return session
