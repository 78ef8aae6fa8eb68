from fastapi import APIRouter, Request

from covey.money import format_usd, from_nanos, to_nanos
from covey.store import budget_waits, topups, views
from covey.store.budgets import id_for
from covey.store.ceilings import ceiling_of
from covey.types import Budget, Page, Run, TopUp
from covey_api.access import caller_of
from covey_api.bodies import documented, read_body
from covey_api.queries import Cursor, Limit
from covey_api.services import services_of

router = APIRouter(prefix="/v1", tags=["budgets"])


async def _cap_in(request: Request, budget_id: str) -> int:
    services, caller = services_of(request), caller_of(request)
    cap = to_nanos((await read_body(request, TopUp)).budget_usd)
    ceiling = None if caller.operator else await ceiling_of(services.store, services.config, caller.tenant, budget_id)
    if ceiling is not None and cap > ceiling:
        caller.require_operator(f"raise this budget past ${format_usd(from_nanos(ceiling))}, as covey.toml sets it")
    return cap


@router.get("/budgets")
async def list_budgets(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Page[Budget]:
    """Today's and this month's, of the tenant and its users."""
    services = services_of(request)
    return await topups.list_budgets(services.store, caller_of(request).tenant, services.config.budgets, limit, cursor)


@router.post("/budgets/{budget_id}", openapi_extra=documented(TopUp))
async def set_budget(request: Request, budget_id: str) -> Budget:
    """Set a budget's cap. For a day or a month, it holds for that period only."""
    services, cap = services_of(request), await _cap_in(request, budget_id)
    budget = await topups.set_cap(services.store, caller_of(request).tenant, budget_id, cap)
    await budget_waits.wake_for_budget(services.store, budget.id, services.config.budgets)
    return budget


@router.post("/runs/{run_id}/budget", openapi_extra=documented(TopUp))
async def set_run_budget(request: Request, run_id: str) -> Run:
    services, tenant = services_of(request), caller_of(request).tenant
    run = await views.get_run(services.store, tenant, run_id)
    budget = await topups.set_run_cap(services.store, tenant, run.id, await _cap_in(request, id_for(run.id)))
    await budget_waits.wake_for_budget(services.store, budget.id, services.config.budgets)
    run = await views.get_run(services.store, tenant, run_id)
    await services.add_links(run.waits, caller_of(request))
    return run
