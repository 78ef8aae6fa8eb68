"""Sets the budgets of the current day and month right by the ledger.

They drift only when a worker spends without knowing of them, as while a change of `covey.toml` is rolled out.
"""

import time
from typing import Any

from sqlalchemy import bindparam, func, select, update

from covey.store.budgets import COUNTED, Ref
from covey.store.sql import Query, word
from covey.store.store import Store
from covey.store.tables import budgets, ledger
from covey.store.transaction import Transaction

_in_period = (ledger.c.tenant == bindparam("tenant"), ledger.c.at >= bindparam("starts_at"))
_user = func.coalesce(ledger.c.user_id, word("")).label("user_id")
_by_user = select(_user, COUNTED.label("total")).where(*_in_period).group_by(_user).cte("by_user")


def _drifts(total: Any) -> Any:
    return select(budgets.c.id, budgets.c.audits, (func.coalesce(total, 0) - budgets.c.used).label("drift")).where(
        budgets.c.tenant == bindparam("tenant"), budgets.c.starts_at == bindparam("starts_at"), _current
    )


_current = budgets.c.ends_at > bindparam("now")
_PERIODS = Query(select(budgets.c.tenant, budgets.c.starts_at).distinct().where(_current))
# One statement sees the ledger and the budget at one instant, so their difference holds with no lock.
_DRIFTS = Query(
    _drifts(select(func.sum(_by_user.c.total)).scalar_subquery())
    .where(budgets.c.user_id.is_(None))
    .union_all(
        _drifts(_by_user.c.total)
        .outerjoin_from(budgets, _by_user, _by_user.c.user_id == budgets.c.user_id)
        .where(budgets.c.user_id.is_not(None))
    )
)
_COUNT = Query(
    update(budgets)
    .where(budgets.c.id == bindparam("budget"), budgets.c.audits == bindparam("seen"))
    .values(audits=budgets.c.audits + 1)
    .returning(budgets.c.id)
)


async def audit_budgets(store: Store) -> None:
    now = time.time()
    for tenant, starts_at in await store.fetch(_PERIODS, now=now):
        for budget_id, audits, drift in await store.fetch(_DRIFTS, tenant=tenant, starts_at=starts_at, now=now):
            if drift:
                await _correct(store, budget_id, audits, int(drift))


async def _correct(store: Store, budget_id: str, audits: int, drift: int) -> None:
    async def apply(tx: Transaction) -> None:
        if await tx.fetch(_COUNT, budget=budget_id, seen=audits):  # Otherwise another worker has just done it.
            tx.budgets[budget_id].used += drift

    await store.write(apply, budgets=[Ref(budget_id)])
