"""How far a tenant's own key may raise a budget: no further than `covey.toml` allows."""

import time

from sqlalchemy import bindparam, select

from covey.config import Config
from covey.ids import may_be_id
from covey.money import to_nanos
from covey.store.schedules.launch import month_of
from covey.store.schedules.state import SCHEDULES, ScheduleState
from covey.store.sql import Query
from covey.store.store import Store
from covey.store.tables import budgets, runs, schedules

_BUDGET = Query(select(budgets).where(budgets.c.id == bindparam("id"), budgets.c.tenant == bindparam("tenant")))
_AGENT = Query(select(runs.c.agent).where(runs.c.id == bindparam("id")))
_IN_CONFIG = Query(SCHEDULES.select.where(schedules.c.tenant == bindparam("tenant"), schedules.c.in_config))


async def ceiling_of(store: Store, config: Config, tenant: str, budget_id: str) -> int | None:
    """None for a budget that is the tenant's own choice, or that it does not have."""
    for row in await store.fetch(_BUDGET, id=budget_id, tenant=tenant) if may_be_id(budget_id) else ():
        if declared := config.budgets.get(row["name"]):
            return to_nanos(declared.usd) if row["cap"] is None else int(row["cap"])
        for (name,) in await store.fetch(_AGENT, id=f"run_{budget_id.removeprefix('budget_')}"):
            usd = config.agents[name].budget_usd if name in config.agents else None
            return None if usd is None else max(to_nanos(usd), int(row["cap"]))
        for schedule in await store.fetch(_IN_CONFIG, tenant=tenant):
            if month_of(ScheduleState(*schedule), time.time())[0] == budget_id:
                return int(row["cap"])
    return None
