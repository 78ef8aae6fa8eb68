import asyncio
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Literal

from fastapi import Query, Request, Response

from covey.errors import invalid
from covey.types import Cost, CostGroup
from covey_api.pages.dashboard.charts import Chart, Column
from covey_api.pages.dashboard.visits import new_router, visit_of
from covey_api.pages.dashboard.wording import usd

router = new_router()

_TOP, _MOST_DAYS = 50, 366

Day = Annotated[date | None, Query(gt=date(1970, 12, 31), lt=date(9000, 1, 1))]


def _chart(first: date, last: date, costs: list[Cost]) -> Chart:
    found = {cost.group[CostGroup.DAY]: cost for cost in costs}

    def column(day: date) -> Column:
        if (cost := found.get(day.isoformat())) is None:
            return Column(f"{day:%b} {day.day}", "nothing", {})
        saved = cost.list_usd - cost.cost_usd
        tip = usd(cost.cost_usd, cost.cost_complete) + f", and {usd(saved)} saved" * (saved > 0)
        return Column(f"{day:%b} {day.day}", tip, {"spent": cost.cost_usd, "saved": max(Decimal(0), saved)})

    return Chart([column(first + timedelta(days)) for days in range((last - first).days + 1)], usd)


@router.get("/costs")
async def show_costs(
    request: Request,
    first: Day = None,
    last: Day = None,
    by: Literal["agent", "model", "user", "day", "batch", "schedule"] = "agent",
) -> Response:
    visit, today = await visit_of(request), datetime.now(UTC).date()
    last = last or today
    first = first or last - timedelta(29)
    if not 0 <= (last - first).days < _MOST_DAYS:
        raise invalid(f"Choose a period of 1 to {_MOST_DAYS} days, with its first day before its last.")
    period = {"from": first, "to": last + timedelta(1)}

    async def costs(group_by: str, top: int | None = None) -> list[Cost]:
        return await visit.api.costs(since=period["from"], until=period["to"], group_by=group_by, top=top)

    [total], days, budgets = await asyncio.gather(costs(""), costs("day"), visit.api.budgets(limit=20))
    rows = days[::-1] if by == "day" else await costs(by, _TOP + 1)
    return await visit.page(
        "costs.html",
        first=first,
        last=last,
        presets={"Today": today, "7 days": today - timedelta(6), "30 days": today - timedelta(29)},
        today=today,
        export={**period, "group_by": by, "format": "csv"},
        by=by,
        total=total,
        chart=_chart(first, last, days),
        rows=rows if by == "day" else rows[:_TOP],
        more=by != "day" and len(rows) > _TOP,
        budgets=budgets,
    )


@router.get("/costs.csv")
async def download_costs(request: Request) -> Response:
    return (await visit_of(request)).download("/v1/costs")
