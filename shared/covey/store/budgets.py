"""Budgets: reserve an upper bound before a call, and settle it after.

A budget's `used` is everything settled, plus the bound of every call whose cost is not known: in flight, cut off or
unmeasured. So a crash needs no bookkeeping here, and can only leave a budget too cautious.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import BigInteger, bindparam, func, select

from covey.money import format_usd, from_nanos
from covey.store.outbox import Once, raise_event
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
    settled: int | None = None
    """`used` less the calls in flight, once asked for. It may lag by what this transaction has settled since."""


_ADD = Query(lambda insert: insert(budgets).inline().on_conflict_do_nothing())
_LOCK = Query(select(budgets).where(among(budgets.c.id, "ids")).order_by(budgets.c.id).with_for_update())
_SAVE = update_by_key(budgets, ["used", "contended"])
COUNTED = func.sum(func.coalesce(ledger.c.cost, ledger.c.bound))
_so_far = select(COUNTED).where(ledger.c.tenant == bindparam("tenant"), ledger.c.at >= bindparam("starts_at"))
_TENANT_SO_FAR = Query(_so_far)
_USER_SO_FAR = Query(_so_far.where(func.coalesce(ledger.c.user_id, word("")) == bindparam("user_id")))
IN_FLIGHT = Query(
    select(func.coalesce(func.sum(ledger.c.bound), 0, type_=BigInteger)).where(
        ledger.c.status == word("open"), ledger.c.budgets.is_not(None), ledger.c.budgets.contains(bindparam("id"))
    )
)


def id_for(owner_id: str) -> str:
    """The budget of a run or a batch."""
    return f"budget_{owner_id.partition('_')[2]}"


def create(tx: Transaction, budget_id: str, tenant: str, cap: int, used: int = 0) -> None:
    """One that exists stays as it is."""
    blank = dict.fromkeys(("name", "user_id", "starts_at", "ends_at"))
    tx.insert(
        _ADD, {"id": budget_id, "tenant": tenant, "cap": cap, "used": used, "contended": False, "audits": 0, **blank}
    )


async def lock(tx: Transaction, refs: list[Ref]) -> None:
    """Lock every budget that a transaction's operations name, in one order. A new period's row is made here."""
    periods = {ref.id: ref.period for ref in sorted(refs, key=lambda ref: ref.period is not None)}
    rows = await tx.fetch(_LOCK, ids=list(periods))
    if missing := sorted(periods.keys() - {row["id"] for row in rows}):
        for budget_id in missing:
            if period := periods[budget_id]:  # What was spent before the budget was declared counts too.
                query = _TENANT_SO_FAR if period.user_id is None else _USER_SO_FAR
                [(used,)] = await tx.fetch(query, **period._asdict())
                fresh = {"id": budget_id, "cap": None, "used": int(used or 0), "contended": False, "audits": 0}
                tx.insert(_ADD, {**period._asdict(), **fresh})
        rows = await tx.fetch(_LOCK, ids=list(periods))
    for row in rows:
        period = periods[row["id"]]
        cap = period.cap if period and row["cap"] is None else row["cap"]
        tx.budgets[row["id"]] = _Locked(cap, row["used"], bool(row["contended"]))
    tx.defer(_save, None)


async def _save(tx: Transaction, _: list[None]) -> None:
    for budget_id, budget in tx.budgets.items():
        tx.update(_SAVE, {"key_id": budget_id, "used": budget.used, "contended": budget.contended})


async def shortfall(tx: Transaction, refs: Sequence[Ref], amount: int) -> Shortfall | None:
    """The budget in which the amount does not fit, if any. One that is exhausted comes first."""
    found = None
    for ref in refs:
        if (budget := tx.budgets[ref.id]).used + amount > budget.cap:
            if budget.settled is None:
                budget.settled = budget.used - int((await tx.fetch(IN_FLIGHT, id=ref.id))[0][0])
            found = Shortfall(ref.id, amount, exhausted=budget.settled + amount > budget.cap)
            if found.exhausted:
                break
    return found


def add(tx: Transaction, refs: Sequence[Ref], amount: int) -> None:
    for budget in filter(None, (tx.budgets.get(ref.id) for ref in refs)):  # A late charge may outlive its budget.
        budget.used += amount
        tx.effects.budget_freed |= amount < 0 and budget.contended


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
