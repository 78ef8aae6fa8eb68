"""Budgets: reserve an upper bound before a call, and settle it after.

A budget's `used` is everything settled, plus the bound of every call whose cost is not known: in flight, cut off or
unmeasured. So a crash needs no bookkeeping here, and can only leave a budget too cautious.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import BigInteger, bindparam, func, select

from covey.money import format_usd, from_nanos
from covey.store import sums
from covey.store.outbox import Once, raise_event
from covey.store.shares import Fetch
from covey.store.sql import Query, among, update_by_key, word
from covey.store.state import RunState
from covey.store.tables import budgets, ledger
from covey.store.transaction import Transaction


class Period(NamedTuple):
    """One day or month of a budget in `covey.toml`, for a tenant or for one of its users."""

    name: str
    tenant: str
    user_id: str | None
    starts_at: float
    ends_at: float
    cap: int


class Ref(NamedTuple):
    id: str
    period: Period | None = None
    """None for the budget of a run tree or a batch, or to lock one without spending from it."""


class Shortfall(NamedTuple):
    budget_id: str
    needed: int
    exhausted: bool
    """Otherwise the call would fit, were it not for the reservations of calls in flight."""


@dataclass
class _Locked:
    cap: int
    used: int
    contended: bool
    needed: int | None
    settled: int | None = None
    """`used` less the calls in flight, once asked for. It may lag by what this transaction has settled since."""


_FRESH = {**dict.fromkeys(budgets.c.keys()), "contended": False, "audits": 0}
_ADD = Query(lambda insert: insert(budgets).inline().on_conflict_do_nothing())
_LOCK = Query(select(budgets).where(among(budgets.c.id, "ids")).order_by(budgets.c.id).with_for_update())
_SAVE = update_by_key(budgets, ["used", "contended", "needed"])
COUNTED = func.sum(sums.COUNTED)
_counted = sums.counted()
_TENANT_SO_FAR = Query(select(func.sum(_counted.c.counted)))
_USER_SO_FAR = Query(select(func.sum(_counted.c.counted)).where(_counted.c.user_id == bindparam("user")))
_in_flight = (
    select(ledger.c.bound)
    .where(ledger.c.status == word("open"), ledger.c.budgets.is_not(None), ledger.c.budgets.contains(bindparam("id")))
    .limit(bindparam("most", type_=BigInteger))
    .subquery()
)
_IN_FLIGHT = Query(select(func.count(), func.sum(_in_flight.c.bound)))


def id_for(owner_id: str) -> str:
    """The budget of a run or a batch."""
    return f"budget_{owner_id.partition('_')[2]}"


def create(tx: Transaction, budget_id: str, tenant: str, cap: int, used: int = 0) -> None:
    """One that exists stays as it is."""
    tx.insert(_ADD, {**_FRESH, "id": budget_id, "tenant": tenant, "cap": cap, "used": used})


async def lock(tx: Transaction, refs: list[Ref]) -> None:
    """Lock every budget that a transaction's operations name, in one order. A new period's row is made here."""
    periods = {ref.id: ref.period for ref in sorted(refs, key=lambda ref: ref.period is not None)}
    rows = await tx.fetch(_LOCK, ids=list(periods))
    if missing := sorted(periods.keys() - {row["id"] for row in rows}):
        for budget_id in missing:
            if period := periods[budget_id]:  # What was spent before the budget was declared counts too.
                query = _TENANT_SO_FAR if period.user_id is None else _USER_SO_FAR
                span = sums.period_params(period.tenant, period.starts_at, tx.now)
                [(used,)] = await tx.fetch(query, **span, user=period.user_id)
                tx.insert(_ADD, {**_FRESH, **period._asdict(), "id": budget_id, "cap": None, "used": int(used or 0)})
        rows = await tx.fetch(_LOCK, ids=list(periods))
    for row in rows:
        period = periods[row["id"]]
        cap = period.cap if period and row["cap"] is None else row["cap"]
        tx.budgets[row["id"]] = _Locked(cap, row["used"], bool(row["contended"]), row["needed"])
    tx.defer(_save, None)


async def _save(tx: Transaction, _: list[None]) -> None:
    for budget_id, budget in tx.budgets.items():
        tx.update(_SAVE, {**vars(budget), "key_id": budget_id})


async def shortfall(tx: Transaction, refs: Sequence[Ref], amount: int) -> Shortfall | None:
    """The budget in which the amount does not fit, if any. One that is exhausted comes first."""
    found = None
    for ref in refs:
        if (budget := tx.budgets[ref.id]).used + amount > budget.cap:
            if budget.settled is None:
                budget.settled = budget.used - await in_flight(tx.fetch, ref.id)
            found = Shortfall(ref.id, amount, exhausted=budget.settled + amount > budget.cap)
            if found.exhausted:
                break
    return found


async def in_flight(fetch: Fetch, budget_id: str, enough: float = math.inf) -> int:
    """The sum of the reservations of its open calls, or a part of that sum that reaches `enough`."""
    for most in (2**62,) if enough == math.inf else (100, 2**62):
        [(count, total)] = await fetch(_IN_FLIGHT, id=budget_id, most=most)
        if count < most or total >= enough:
            break
    return int(total or 0)


def add(tx: Transaction, refs: Sequence[Ref], amount: int) -> None:
    for budget in filter(None, (tx.budgets.get(ref.id) for ref in refs)):  # A late charge may outlive its budget.
        budget.used += amount
        if amount < 0:
            # A period's cap is not known here if it was locked without being spent from.
            budget.contended |= budget.needed is not None and budget.used + budget.needed <= (budget.cap or math.inf)
            tx.effects.budget_freed |= budget.contended


def ask_for_sweep(tx: Transaction, budget_id: str) -> None:
    tx.budgets[budget_id].contended = True


def report_exhausted(tx: Transaction, run: RunState, budget_id: str) -> None:
    """Once for each cap. A row at its own cap is its batch's business."""
    if not (run.batch_id and budget_id in (run.budgets or "")):
        cap = tx.budgets[budget_id].cap
        facts = {"budget_id": budget_id, "budget_usd": format_usd(from_nanos(cap)), "run_id": run.id}
        owners = {"batch_id": run.batch_id, "schedule_id": run.schedule_id}
        once = Once(f"{budget_id} {cap}", tx.now + 31 * 86_400)
        raise_event(tx, run.tenant, run.user_id, "budget.exhausted", {**facts, **owners}, once)
