"""Budgets as people see and raise them, and the sweep that wakes the runs that wait for room in one."""

import time
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Integer, bindparam, literal_column, or_, select, update

from covey.config.budgets import BudgetConfig
from covey.errors import ApiError, not_found
from covey.ids import may_be_id
from covey.money import from_nanos, to_nanos
from covey.store import waits
from covey.store.budgets import Ref, ask_for_sweep, id_for, in_flight
from covey.store.database import Record
from covey.store.shares import Fetch
from covey.store.sql import Query, update_by_key, word
from covey.store.store import Store
from covey.store.tables import budgets, runs
from covey.store.tables import waits as wait_rows
from covey.store.transaction import Transaction
from covey.store.wakes import wake_found
from covey.types import Budget, Page, WaitKind

Declared = Mapping[str, BudgetConfig]

_BATCH = 200
_this = budgets.c.id == bindparam("budget")
_amount = wait_rows.c.amount
_reservations = wait_rows.c.kind == word(WaitKind.RESERVATIONS)
_waiting = select(wait_rows.c.id, wait_rows.c.run_id, wait_rows.c.kind, wait_rows.c.amount).where(
    wait_rows.c.subject == bindparam("budget"), waits.OPEN, wait_rows.c.amount.is_not(None)
)

_BY_ID = Query(select(budgets).where(_this))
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


def _cap(row: Record, declared: Declared) -> int | None:
    """None once the budget binds no more: its period is over, or the config has changed."""
    if row["name"] is None:
        return int(row["cap"])
    budget, holder = declared.get(row["name"]), (row["tenant"], row["user_id"] or None)
    if budget is None or not budget.binds(*holder) or budget.id_of(row["name"], *holder, time.time()) != row["id"]:
        return None
    return to_nanos(budget.usd) if row["cap"] is None else int(row["cap"])


def _room(row: Record, declared: Declared, used: int) -> int:
    cap = _cap(row, declared)
    return 2**62 if cap is None else cap - used


def _view(row: Record, cap: int) -> Budget:
    money = {"budget_usd": from_nanos(cap), "used_usd": from_nanos(row["used"])}
    return Budget.model_validate({**dict(row), **money, "user": row["user_id"] or None})


def view(row: Record, declared: Declared) -> Budget | None:
    """None once the budget binds no more."""
    return None if (cap := _cap(row, declared)) is None else _view(row, cap)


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
