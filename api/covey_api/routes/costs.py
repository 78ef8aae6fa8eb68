from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from covey.errors import invalid
from covey.money import format_usd
from covey.store.costs import sum_costs
from covey.store.rollups import tenants_in_ledger
from covey.types import Cost, CostGroup, Page, Usage
from covey_api.access import caller_of
from covey_api.bodies import respond
from covey_api.queries import Moment, seconds_of
from covey_api.services import services_of
from covey_api.tables import Cell, csv_lines

router = APIRouter(prefix="/v1/costs", tags=["costs"])

_SAVINGS = ("list_usd", "saved_by_batching_usd", "saved_by_caching_usd")


@router.get("", response_model=Page[Cost], responses={200: {"content": {"text/csv": {}}}})
async def get_costs(
    request: Request,
    since: Annotated[Moment | None, Query(alias="from")] = None,
    until: Annotated[Moment | None, Query(alias="to")] = None,
    group_by: Annotated[list[str] | None, Query(description="Repeated, or separated by commas")] = None,
    top: Annotated[int | None, Query(ge=1, le=10_000, description="Only so many, the dearest first")] = None,
    format: Literal["json", "csv"] = "json",
) -> Response:
    """Of the caller's tenant. For the operator, grouping by `tenant` takes in all of them."""
    try:
        by = tuple(dict.fromkeys(CostGroup(name.strip()) for name in ",".join(group_by or ()).split(",") if name))
    except ValueError:
        raise invalid(f"group_by: choose from {', '.join(CostGroup)}.") from None
    period = seconds_of(since) or 0.0, 1e12 if until is None else seconds_of(until) or 0.0
    store, caller = services_of(request).store, caller_of(request)
    tenants = await tenants_in_ledger(store) if caller.operator and CostGroup.TENANT in by else [caller.tenant]
    costs = await sum_costs(store, tenants, *period, by, top)
    return Response(_as_csv(by, costs), media_type="text/csv") if format == "csv" else respond(Page(data=costs))


def _as_csv(by: tuple[CostGroup, ...], costs: list[Cost]) -> bytes:
    def row(cost: Cost) -> list[Cell]:
        spent = [format_usd(cost.cost_usd), str(cost.cost_complete).lower(), *dict(cost.usage).values()]
        return [*(cost.group[name] for name in by), *spent, *(format_usd(getattr(cost, name)) for name in _SAVINGS)]

    return csv_lines([[*by, "cost_usd", "cost_complete", *Usage.model_fields, *_SAVINGS], *map(row, costs)])
