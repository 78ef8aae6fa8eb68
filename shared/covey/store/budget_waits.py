"""The sweep that wakes the runs that wait for room in a budget."""

from typing import Any

from sqlalchemy import bindparam, literal_column, or_, select

from covey.store import waits
from covey.store.budgets import Ref, in_flight
from covey.store.database import Record
from covey.store.shares import Fetch
from covey.store.sql import Query, word
from covey.store.store import Store
from covey.store.tables import budgets
from covey.store.tables import waits as wait_rows
from covey.store.topups import Declared, cap_of
from covey.store.transaction import Transaction
from covey.store.wakes import wake_found
from covey.types import WaitKind

_BATCH = 200
_amount = wait_rows.c.amount
_reservations = wait_rows.c.kind == word(WaitKind.RESERVATIONS)
_waiting = select(wait_rows.c.id, wait_rows.c.run_id, wait_rows.c.kind, wait_rows.c.amount).where(
    wait_rows.c.subject == bindparam("budget"), waits.OPEN, wait_rows.c.amount.is_not(None)
)

_BY_ID = Query(select(budgets).where(budgets.c.id == bindparam("budget")))
_CONTENDED = Query(select(budgets).where(budgets.c.contended.is_(literal_column("TRUE"))))
_AWAITED = Query(select(budgets).where(budgets.c.needed >= literal_column("0"), budgets.c.ends_at.is_not(None)))


def _need(kind: WaitKind, order: Any) -> Any:
    mine = (wait_rows.c.subject == bindparam("budget"), waits.OPEN, wait_rows.c.kind == word(kind))
    return select(_amount).where(*mine, _amount >= literal_column("0")).order_by(order).limit(1).scalar_subquery()


_NEEDS = Query(
    select(
        _need(WaitKind.BUDGET, _amount),
        _need(WaitKind.RESERVATIONS, _amount),
        _need(WaitKind.RESERVATIONS, _amount.desc()),
    )
)
_MOVABLE = Query(
    _waiting.where(
        or_(wait_rows.c.amount <= bindparam("room"), _reservations & (wait_rows.c.amount > bindparam("ever")))
    )
    .order_by(wait_rows.c.id)
    .limit(_BATCH)
)


def _room(row: Record, declared: Declared, used: int) -> int:
    cap = cap_of(row, declared)
    return 2**62 if cap is None else cap - used


async def wake_for_budget(store: Store, budget_id: str, declared: Declared) -> None:
    for row in await store.fetch(_BY_ID, budget=budget_id):
        await _wake(store, row, declared)


async def wake_contended(store: Store, declared: Declared) -> None:
    for row in await store.fetch(_CONTENDED):
        await _wake(store, row, declared)


async def wake_awaited(store: Store, declared: Declared) -> None:
    """Only these budgets gain room with no write: a day or a month ends, or the config changes."""
    for row in await store.fetch(_AWAITED):
        if row["needed"] <= _room(row, declared, row["used"]):
            await _wake(store, row, declared)


async def _needs(fetch: Fetch, budget_id: str) -> tuple[int | None, int | None]:
    """The least room that any run waits for, and the most that one does which waits for reservations."""
    [(*least, most)] = await fetch(_NEEDS, budget=budget_id)
    return min((amount for amount in least if amount is not None), default=None), most


async def _wake(store: Store, row: Record, declared: Declared) -> None:
    """Wake as many runs as fit, and those that waited for reservations and now never will fit."""
    room, woke = _room(row, declared, row["used"]), False
    least, most = await _needs(store.fetch, row["id"])
    ever = room + (0 if most is None else await in_flight(store.fetch, row["id"], enough=most - room))
    while least is not None and (least <= room or (most is not None and most > ever)):
        chosen = []
        for wait in await store.fetch(_MOVABLE, budget=row["id"], room=room, ever=ever):
            if wait["amount"] <= room:
                room -= wait["amount"]
            elif wait["kind"] != WaitKind.RESERVATIONS or wait["amount"] <= ever:
                continue
            chosen.append(wait)
        if not chosen:
            break
        await wake_found(store, chosen)
        woke, (least, most) = True, await _needs(store.fetch, row["id"])

    async def mark(tx: Transaction) -> None:
        # Under the lock, since a run may have parked, or the cap been raised, since `row` was read.
        for fresh in await tx.fetch(_BY_ID, budget=row["id"]):
            budget = tx.budgets[row["id"]]
            budget.needed, most = await _needs(tx.fetch, row["id"])
            fits = budget.needed is not None and budget.needed <= _room(fresh, declared, budget.used)
            # Those just woken have not reserved yet, and a call in flight may be cut off with no word to the budget.
            budget.contended = woke or fits or most is not None

    if not (row["contended"] and (woke or most is not None)):
        await store.write(mark, budgets=[Ref(row["id"])])
