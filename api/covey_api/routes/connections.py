import asyncio
from datetime import UTC, datetime, timedelta
from typing import Literal

from fastapi import APIRouter, Request

from covey.connections.links import AHEAD_OF_TIME_SECONDS
from covey.fields import Label
from covey.store import connections
from covey.types import Page
from covey.types.connections import Connection, ConnectionRequest, ConnectLink
from covey_api.access import caller_of
from covey_api.bodies import documented, read_body
from covey_api.queries import Cursor, Limit
from covey_api.services import services_of

router = APIRouter(prefix="/v1/connections", tags=["connections"])


@router.post("", status_code=201, openapi_extra=documented(ConnectionRequest))
async def create_link(request: Request) -> ConnectLink:
    """A link on which a user connects a server ahead of time, or switches account.

    `Idempotency-Key` does not apply: a repeat gives another link to the same connection, and a consent spends them all.
    """
    services, body = services_of(request), await read_body(request, ConnectionRequest)
    invitation = await services.consent.invitation(caller_of(request).tenant, body)
    expires_at = datetime.now(UTC) + timedelta(seconds=AHEAD_OF_TIME_SECONDS)
    url = await services.links.url_of(await services.links.invite(invitation))
    return ConnectLink(
        id=invitation.connection,
        server=body.server,
        user=body.user,
        account=body.account,
        url=url,
        expires_at=expires_at,
    )


@router.get("")
async def list_connections(
    request: Request,
    user: Label | Literal[""] | None = None,
    server: Label | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[Connection]:
    """An empty `user` picks the connections of runs that name no user."""
    services, tenant = services_of(request), caller_of(request).tenant
    where = {"user_id": user, "server": server}
    if user is not None and server in services.config.mcp:  # By its URL, whatever it was called at the time.
        where = {"family": services.consent.id_of(tenant, user or None, server)}
    rows = await connections.list_connections(services.store, tenant, limit + 1, cursor, **where)
    data = await asyncio.gather(*map(services.consent.describe, rows[:limit]))
    return Page(data=data, next_cursor=data[-1].id if len(rows) > limit else None)


@router.get("/{connection_id}")
async def get_connection(request: Request, connection_id: str) -> Connection:
    return await services_of(request).consent.get(caller_of(request).tenant, connection_id)


@router.delete("/{connection_id}")
async def delete_connection(request: Request, connection_id: str) -> Connection:
    """Forget the tokens, and revoke them where the provider allows it."""
    return await services_of(request).consent.log_out(caller_of(request).tenant, connection_id)
