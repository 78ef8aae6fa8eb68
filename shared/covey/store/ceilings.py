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

_MONTH = 27 * 86_400
"""Shorter than any."""

_BUDGET = Query(select(budgets).where(budgets.c.id == bindparam("id"), budgets.c.tenant == bindparam("tenant")))
_RUN = Query(select(*runs.c["agent", "schedule_id", "scheduled_at"]).where(runs.c.id == bindparam("id")))
_IN_CONFIG = Query(SCHEDULES.select.where(schedules.c.tenant == bindparam("tenant"), schedules.c.in_config))


async def ceiling_of(store: Store, config: Config, tenant: str, budget_id: str) -> int | None:
    """None for a budget that is the tenant's own choice, or that it does not have."""
    for row in await store.fetch(_BUDGET, id=budget_id, tenant=tenant) if may_be_id(budget_id) else ():
        if declared := config.budgets.get(row["name"]):
            return to_nanos(declared.usd) if row["cap"] is None else int(row["cap"])
        in_config = [ScheduleState(*each) for each in await store.fetch(_IN_CONFIG, tenant=tenant)]
        for agent, schedule_id, fired_at in await store.fetch(_RUN, id=f"run_{budget_id.removeprefix('budget_')}"):
            caps = [config.agents[agent].budget_usd] if agent in config.agents else []
            caps += [each.rules.budget_usd for each in in_config if fired_at and each.id == schedule_id]
            return max(to_nanos(usd), int(row["cap"])) if (usd := min(filter(None, caps), default=None)) else None
        for schedule in in_config:  # A run stays under the budget of the month in which it was fired.
            moments = range(int(schedule.created_at), int(time.time()) + _MONTH, _MONTH)
            if any(month_of(schedule, moment)[0] == budget_id for moment in moments):
                return int(row["cap"])
    return None
