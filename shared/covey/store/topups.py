"""Budgets as people see and raise them."""

import time
from collections.abc import Mapping

from sqlalchemy import Integer, bindparam, select, update

from covey.config.budgets import BudgetConfig
from covey.errors import ApiError, not_found
from covey.ids import may_be_id
from covey.money import from_nanos, to_nanos
from covey.store.budgets import Ref, ask_for_sweep, id_for
from covey.store.database import Record
from covey.store.sql import Query, update_by_key
from covey.store.store import Store
from covey.store.tables import budgets, runs
from covey.store.transaction import Transaction
from covey.types import Budget, Page

Declared = Mapping[str, BudgetConfig]
_this = budgets.c.id == bindparam("budget")
_CURRENT = Query(
    select(budgets)
    .where(
        budgets.c.tenant == bindparam("tenant"),
        budgets.c.ends_at > bindparam("now"),
        budgets.c.id > bindparam("cursor"),
    )
    .order_by(budgets.c.id)
    .limit(bindparam("limit", type_=Integer))
)
_SET_CAP = Query(
    update(budgets)
    .where(_this, budgets.c.tenant == bindparam("of_tenant"))
    .values(cap=bindparam("new_cap"))
    .returning(*budgets.c)
)
_SHOW_CAP = update_by_key(runs, ["budget"])


def cap_of(row: Record, declared: Declared) -> int | None:
    """None once the budget binds no more: its period is over, or the config has changed."""
    if row["name"] is None:
        return int(row["cap"])
    budget, holder = declared.get(row["name"]), (row["tenant"], row["user_id"] or None)
    if budget is None or not budget.binds(*holder) or budget.id_of(row["name"], *holder, time.time()) != row["id"]:
        return None
    return to_nanos(budget.usd) if row["cap"] is None else int(row["cap"])


def _view(row: Record, cap: int) -> Budget:
    money = {"budget_usd": from_nanos(cap), "used_usd": from_nanos(row["used"])}
    return Budget.model_validate({**dict(row), **money, "user": row["user_id"] or None})


def view(row: Record, declared: Declared) -> Budget | None:
    """None once the budget binds no more."""
    return None if (cap := cap_of(row, declared)) is None else _view(row, cap)


async def list_budgets(store: Store, tenant: str, declared: Declared, limit: int, cursor: str | None) -> Page[Budget]:
    """The days and months under way in which something has been spent or asked for."""
    rows = await store.fetch(_CURRENT, tenant=tenant, now=time.time(), cursor=cursor or "", limit=limit + 1)
    data = [budget for row in rows[:limit] if (budget := view(row, declared))]
    return Page(data=data, next_cursor=rows[limit - 1]["id"] if len(rows) > limit else None)


async def set_cap(store: Store, tenant: str, budget_id: str, cap: int) -> Budget:
    run_id = f"run_{budget_id.removeprefix('budget_')}"

    async def apply(tx: Transaction) -> Budget:
        rows = await tx.fetch(_SET_CAP, budget=budget_id, of_tenant=tenant, new_cap=cap)
        if not rows:
            raise not_found("budget", budget_id)
        if rows[0]["name"] is None:
            tx.update(_SHOW_CAP, {"key_id": run_id, "budget": cap})
        tx.budgets[budget_id].cap = cap
        ask_for_sweep(tx, budget_id)
        return _view(rows[0], cap)

    if not may_be_id(budget_id):
        raise not_found("budget", budget_id)
    return await store.write(apply, [run_id], budgets=[Ref(budget_id)])


async def set_run_cap(store: Store, tenant: str, run_id: str, cap: int) -> Budget:
    try:
        return await set_cap(store, tenant, id_for(run_id), cap)
    except ApiError:
        raise ApiError(409, "no_budget", f"{run_id} was started without a budget of its own.") from None
