"""Sets the budgets of the current day and month right by the ledger.

They drift only when a worker spends without knowing of them, as while a change of `covey.toml` is rolled out.
"""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Subquery, bindparam, func, null, select, union_all, update

from covey.store import sums
from covey.store.budgets import Ref, add
from covey.store.sql import Query
from covey.store.store import Store
from covey.store.tables import budgets
from covey.store.transaction import Transaction

_current = budgets.c.ends_at > bindparam("now")


def _books(counted: Subquery) -> Query:
    """One statement sees the ledger and the budgets at one instant, so their difference holds with no lock."""
    mine = (budgets.c.tenant == bindparam("tenant"), budgets.c.starts_at == bindparam("starts_at"), _current)
    return Query(
        union_all(
            select(*budgets.c["id", "audits", "user_id", "used"]).where(*mine),
            select(null(), null(), counted.c.user_id, func.sum(counted.c.counted)).group_by(counted.c.user_id),
        )
    )


_PERIODS = Query(select(budgets.c.starts_at, budgets.c.tenant).distinct().where(_current))
_BY_ROLLUPS, _BY_LEDGER = _books(sums.counted()), _books(sums.counted(rolled_up=False))
_COUNT = Query(
    update(budgets)
    .where(budgets.c.id == bindparam("budget"), budgets.c.audits == bindparam("seen"))
    .values(audits=budgets.c.audits + 1)
    .returning(budgets.c.id)
)


async def audit_budgets(store: Store) -> None:
    """The rollups say whether anything has drifted. Only the ledger itself is trusted to say by how much."""
    now = time.time()
    for starts_at, tenant in await store.fetch(_PERIODS, now=now):
        period = {**sums.period_params(tenant, starts_at, now), "now": now}
        if _drifts(await store.fetch(_BY_ROLLUPS, **period)):
            for drift in _drifts(await store.fetch(_BY_LEDGER, **period)):
                await _correct(store, *drift)


def _drifts(books: Sequence[Any]) -> list[tuple[str, int, int]]:
    spent = {user: int(total) for budget_id, _, user, total in books if budget_id is None}
    spent[None] = sum(spent.values())
    return [
        (key, audits, drift) for key, audits, user, used in books if key and (drift := spent.get(user, 0) - int(used))
    ]


async def _correct(store: Store, budget_id: str, audits: int, drift: int) -> None:
    async def apply(tx: Transaction) -> None:
        if await tx.fetch(_COUNT, budget=budget_id, seen=audits):  # Otherwise another worker has just done it.
            add(tx, [Ref(budget_id)], drift)

    await store.write(apply, budgets=[Ref(budget_id)])
