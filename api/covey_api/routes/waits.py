from fastapi import APIRouter, Request

from covey.fields import Label
from covey.store import inbox
from covey.types import Page, Resolution, Wait
from covey_api.access import caller_of
from covey_api.bodies import documented, read_body
from covey_api.queries import Cursor, Limit
from covey_api.services import services_of

router = APIRouter(prefix="/v1/waits", tags=["waits"])


@router.get("")
async def list_waits(
    request: Request, user: Label | None = None, limit: Limit = 100, cursor: Cursor = None
) -> Page[Wait]:
    """Everything that waits on a person."""
    services = services_of(request)
    page = await inbox.list_waits(services.store, caller_of(request).tenant, user, limit, cursor)
    await services.add_links(page.data, caller_of(request))
    return page


@router.post("/{wait_id}/resolve", openapi_extra=documented(Resolution))
async def resolve_wait(request: Request, wait_id: str) -> Wait:
    resolution = await read_body(request, Resolution)
    return await inbox.resolve_wait(services_of(request).store, caller_of(request).tenant, wait_id, resolution)
