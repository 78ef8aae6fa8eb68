from fastapi import Request, Response

from covey.types.connections import ConnectLink, Server
from covey_api.inside import path_of
from covey_api.pages.dashboard.forms import back, picked
from covey_api.pages.dashboard.visits import new_router, visit_of

router = new_router()


@router.get("/connections")
async def list_connections(request: Request) -> Response:
    visit = await visit_of(request)
    user = visit.query("user")
    connections = await visit.api.connections(user=user, limit=50, cursor=visit.query("cursor"))
    servers = await visit.api.servers(user=user)
    return await visit.page("connections.html", refresh=5, user=user, servers=servers, connections=connections)


@router.post("/connections")
async def invite(request: Request) -> Response:
    """A page and not a redirect, since the link is often for somebody else."""
    form = await (visit := await visit_of(request)).form()
    link = await visit.api.post(ConnectLink, "/v1/connections", picked(form, "server", "user"))
    return await visit.page("connect_link.html", link=link)


@router.post("/connections/{connection_id}/disconnect")
async def disconnect(request: Request, connection_id: str) -> Response:
    form = await (visit := await visit_of(request)).form()
    await visit.api.disconnect(connection_id)
    return back(form, "disconnect")


@router.post("/servers/{name:path}/check")
async def check_server(request: Request, name: str) -> Response:
    """The name of a plugin's server has slashes."""
    form = await (visit := await visit_of(request)).form()
    await visit.api.post(Server, path_of("servers", *name.split("/"), "check"), **picked(form, "user"))
    return back(form, "check")
