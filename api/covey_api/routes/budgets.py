from fastapi import APIRouter, Request

from covey.money import to_nanos
from covey.store import topups, views
from covey.types import Budget, Page, Run, TopUp
from covey_api.access import caller_of
from covey_api.bodies import documented, read_body
from covey_api.queries import Cursor, Limit
from covey_api.services import services_of

router = APIRouter(prefix="/v1", tags=["budgets"])


@router.get("/budgets")
async def list_budgets(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Page[Budget]:
    """Today's and this month's, of the tenant and its users."""
    services = services_of(request)
    return await topups.list_budgets(services.store, caller_of(request).tenant, services.config.budgets, limit, cursor)


@router.post("/budgets/{budget_id}", openapi_extra=documented(TopUp))
async def set_budget(request: Request, budget_id: str) -> Budget:
    """Set a budget's cap. For a day or a month, it holds for that period only."""
    services, body = services_of(request), await read_body(request, TopUp)
    budget = await topups.set_cap(services.store, caller_of(request).tenant, budget_id, to_nanos(body.budget_usd))
    await topups.wake_for_budget(services.store, budget.id, services.config.budgets)
    return budget


@router.post("/runs/{run_id}/budget", openapi_extra=documented(TopUp))
async def set_run_budget(request: Request, run_id: str) -> Run:
    services, tenant, body = services_of(request), caller_of(request).tenant, await read_body(request, TopUp)
    run = await views.get_run(services.store, tenant, run_id)
    budget = await topups.set_run_cap(services.store, tenant, run.id, to_nanos(body.budget_usd))
    await topups.wake_for_budget(services.store, budget.id, services.config.budgets)
    run = await views.get_run(services.store, tenant, run_id)
    await services.add_links(run.waits, caller_of(request))
    return run
