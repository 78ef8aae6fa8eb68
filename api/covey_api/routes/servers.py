import asyncio
import time

from fastapi import APIRouter, Request

from covey.errors import ApiError
from covey.fields import Label
from covey.signals import Topic
from covey.store import health, leases
from covey.types import Page
from covey.types.connections import Server
from covey_api.access import caller_of
from covey_api.services import services_of

router = APIRouter(prefix="/v1/servers", tags=["connections"])

_PROBE_SECONDS = 70


@router.get("")
async def list_servers(request: Request, user: Label | None = None) -> Page[Server]:
    """The MCP servers on offer, as a worker last saw each for this user."""
    services, tenant = services_of(request), caller_of(request).tenant
    seen = await health.read_health(services.store, tenant, user)
    names = [name for name, server in services.config.mcp.items() if server.granted_to(tenant)]
    return Page(data=[seen[name][0] if name in seen else Server(name=name, user=user) for name in names])


@router.post("/{name:path}/check")
async def check_server(request: Request, name: str, user: Label | None = None) -> Server:
    """Have a worker list the server's tools now."""
    services, tenant = services_of(request), caller_of(request).tenant
    services.consent.server(tenant, name)
    if not await leases.live_workers(services.store):
        raise ApiError(503, "no_worker", "No worker is running, and only workers reach MCP servers.")
    asked = await health.ask_for_probe(services.store, tenant, user, name)
    services.backend.signals.send(Topic.PROBE, None)
    began = time.monotonic()
    while (waited := time.monotonic() - began) < _PROBE_SECONDS:
        await asyncio.sleep(min(0.5, 0.02 + waited / 10))
        report, answered = (await health.read_health(services.store, tenant, user)).get(name, (None, 0))
        if report and answered >= asked:
            return report
    raise ApiError(504, "no_answer", f"No worker reported on {name!r} within {_PROBE_SECONDS} s.")
