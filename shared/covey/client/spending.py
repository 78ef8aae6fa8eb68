"""Costs, budgets and the fleet."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal

from covey.client.duality import operation
from covey.client.exchange import Exchange, segment
from covey.types import Agent, Budget, Cost, Page, Run, Worker


class SpendingOperations(Exchange):
    @operation
    async def costs(
        self,
        *,
        since: date | str | None = None,
        until: date | str | None = None,
        group_by: Sequence[str] | str = (),
        top: int | None = None,
    ) -> list[Cost]:
        """What was spent from `since` up to, but not including, `until`. With `top`, only the dearest groups."""
        query = {"from": since, "to": until, "group_by": group_by if isinstance(group_by, str) else ",".join(group_by)}
        return (await self._call(Page[Cost], "GET", "/v1/costs", top=top, **query)).data

    @operation
    async def budgets(self, *, limit: int = 100, cursor: str | None = None) -> Page[Budget]:
        """Today's and this month's, of the tenant and its users."""
        return await self._call(Page[Budget], "GET", "/v1/budgets", limit=limit, cursor=cursor)

    @operation
    async def set_budget(self, budget_id: str, usd: Decimal | str | float) -> Budget:
        """Set a budget's cap. Runs that waited for it continue."""
        return await self._call(Budget, "POST", f"/v1/budgets/{segment(budget_id)}", {"budget_usd": usd})

    @operation
    async def set_run_budget(self, run_id: str, usd: Decimal | str | float) -> Run:
        return await self._call(Run, "POST", f"/v1/runs/{segment(run_id)}/budget", {"budget_usd": usd})

    @operation
    async def agents(self) -> list[Agent]:
        return (await self._call(Page[Agent], "GET", "/v1/agents")).data

    @operation
    async def workers(self) -> list[Worker]:
        return (await self._call(Page[Worker], "GET", "/v1/workers")).data
