from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from covey.fields import Label
from covey.store.insights import inbox, overview, trees
from covey.types import Event, Page, RunStatus
from covey.types.insights import Inbox, Overview, SignInLink, Tree, Window
from covey_api import sign_ins
from covey_api.access import caller_of
from covey_api.queries import Cursor, Limit
from covey_api.services import services_of
from covey_api.transcript import event_of

router = APIRouter(prefix="/v1", tags=["dashboard"])


@router.get("/overview")
async def get_overview(request: Request, window: Window = Window.DAY) -> Overview:
    """Throughput and spend by minute, hour or day in UTC, and the backlog now."""
    return await overview.read_overview(services_of(request).store, caller_of(request).tenant, window)


@router.get("/runs/{run_id}/tree")
async def get_tree(
    request: Request,
    run_id: str,
    call_id: Annotated[Label | None, Query(description="Only the children that this call made")] = None,
    status: RunStatus | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Tree:
    """All the subagents below a run, each before its own."""
    store, tenant = services_of(request).store, caller_of(request).tenant
    return await trees.read_tree(store, tenant, run_id, call_id, status, limit, cursor)


@router.get("/runs/{run_id}/journal")
async def list_events(
    request: Request,
    run_id: str,
    without: Annotated[list[Label] | None, Query(max_length=50, description="A type to leave out. Repeatable")] = None,
    limit: Limit = 100,
    cursor: Annotated[int, Query(ge=0, lt=2**31, description="The id to begin after")] = 0,
) -> Page[Event]:
    """The stored events, a page at a time. A run's output is in the run, not in `run.succeeded`."""
    store = services_of(request).store
    await trees.path_of(store, caller_of(request).tenant, run_id)
    entries = await trees.read_journal(store, run_id, without or [], limit + 1, cursor)
    return Page.of([event_of(run_id, entry) for entry in entries], limit, lambda event: str(event.id))


@router.get("/inbox")
async def get_inbox(request: Request, limit: Annotated[int, Query(ge=0, le=1000)] = 50, cursor: Cursor = None) -> Inbox:
    """What waits on a person, oldest first, with one item for each connection or budget."""
    services = services_of(request)
    found = await inbox.read_inbox(services.store, caller_of(request).tenant, services.config.budgets, limit, cursor)
    await services.add_links(found.data, caller_of(request))
    return found


@router.post("/sign-in-links", status_code=201)
async def create_sign_in_link(request: Request, response: Response) -> SignInLink:
    """Signs one browser in to the dashboard, with the key that was sent."""
    response.headers["Cache-Control"] = "no-store"
    return await sign_ins.new_link(services_of(request).backend, caller_of(request))
