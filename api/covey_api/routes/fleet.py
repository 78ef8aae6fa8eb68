from fastapi import APIRouter, Request

from covey.config import DEFAULT_QUEUE
from covey.errors import ApiError
from covey.store import leases, schema
from covey.types import Agent, Page, Worker
from covey_api.access import caller_of
from covey_api.services import services_of

router = APIRouter(tags=["fleet"])


@router.get("/v1/agents")
async def list_agents(request: Request) -> Page[Agent]:
    agents, tenant = services_of(request).config.agents, caller_of(request).tenant
    return Page(
        data=[
            Agent.model_validate({**dict(agent), "name": name, "queue": agent.queue or DEFAULT_QUEUE})
            for name, agent in agents.items()
            if agent.granted_to(tenant)
        ]
    )


@router.get("/v1/workers")
async def list_workers(request: Request) -> Page[Worker]:
    caller_of(request).require_operator("list workers")
    return Page(data=await leases.live_workers(services_of(request).store))


@router.get("/healthz")
async def health() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
async def readiness(request: Request) -> dict[str, str]:
    services = services_of(request)
    await schema.stored_revision(services.store)
    if await services.backend.signals.trouble():
        raise ApiError(503, "unavailable", "Redis is not available.")
    return {"status": "ok"}
