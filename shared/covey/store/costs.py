"""Sums over the ledger."""

from functools import cache

from sqlalchemy import bindparam, func, or_, select

from covey.money import from_nanos
from covey.store.ledger import SAVINGS, CallStatus
from covey.store.sql import Query, word
from covey.store.state import TOKENS
from covey.store.store import Store
from covey.store.tables import ledger
from covey.types import Cost, CostGroup, Usage


async def sum_costs(store: Store, tenant: str, since: float, until: float, by: tuple[CostGroup, ...]) -> list[Cost]:
    """Calls that began in `[since, until)`. One still in flight is left out until it ends."""
    return [
        Cost(
            group={name: row[name.value] for name in by},
            cost_usd=from_nanos(int(row["cost"] or 0)),
            list_usd=from_nanos(sum(int(row[name] or 0) for name in ("cost", *SAVINGS))),
            **{f"{name}_usd": from_nanos(int(row[name] or 0)) for name in SAVINGS},
            cost_complete=not row["unknown"],
            usage=Usage(model_calls=row["model_calls"], **{name: int(row[name] or 0) for name in TOKENS}),
        )
        for row in await store.fetch(_report(by), tenant=tenant, since=since, until=until)
    ]


@cache
def _report(by: tuple[CostGroup, ...]) -> Query:
    keys = [ledger.c[name.value if name.value in ledger.c else f"{name}_id"].label(name.value) for name in by]
    billed = or_(ledger.c.status == word(CallStatus.ANSWERED), ledger.c.status == word(CallStatus.CUT_OFF))
    return Query(
        select(
            *keys,
            func.count().filter(billed).label("model_calls"),
            func.count().filter(ledger.c.cost.is_(None)).label("unknown"),
            *(func.sum(ledger.c[name]).label(name) for name in ("cost", *SAVINGS, *TOKENS)),
        )
        .where(ledger.c.tenant == bindparam("tenant"), ledger.c.status != word(CallStatus.OPEN))
        .where(ledger.c.at >= bindparam("since"), ledger.c.at < bindparam("until"))
        .group_by(*keys)
        .order_by(*(key.nulls_first() for key in keys))
    )
