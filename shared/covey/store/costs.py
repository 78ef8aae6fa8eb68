"""Sums over the ledger: whole periods from the rollups, and the rest from the ledger itself."""

import math
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Double, Integer, bindparam, func, select, union_all

from covey.money import from_nanos
from covey.store.database import Record
from covey.store.ledger import SAVINGS, CallStatus
from covey.store.rollups import MEASURES
from covey.store.sql import Query, word
from covey.store.state import TOKENS
from covey.store.store import Store
from covey.store.sums import CUTS, DAY, Cut, later_of, mark_of, of_stragglers, spend, start_of, stragglers
from covey.store.tables import ledger
from covey.types import Cost, CostGroup, Usage

_COLUMNS = {name: name.value if name.value in ledger.c else f"{name}_id" for name in CostGroup}
_COLUMNS[CostGroup.DAY] = "start"


async def sum_costs(
    store: Store, tenants: Sequence[str], since: float, until: float, by: tuple[CostGroup, ...], top: int | None = None
) -> list[Cost]:
    """Calls that began in `[since, until)`. One still in flight is left out until it ends."""
    columns = tuple(_COLUMNS[name] for name in by)
    rows = [row for tenant in tenants for row in await sum_ledger(store, tenant, since, until, columns, top=top)]
    rows.sort(key=lambda row: (-(row["cost"] or 0) if top else 0, *(row[name] for name in columns)))
    return [
        Cost(
            group={name: _label(name, row[_COLUMNS[name]]) for name in by},
            cost_usd=from_nanos(int(row["cost"] or 0)),
            list_usd=from_nanos(sum(int(row[name] or 0) for name in ("cost", *SAVINGS))),
            **{f"{name}_usd": from_nanos(int(row[name] or 0)) for name in SAVINGS},
            cost_complete=not row["unknown_costs"],
            usage=Usage(**{name: int(row[name] or 0) for name in ("model_calls", *TOKENS)}),
        )
        for row in rows[:top]
    ]


def _label(name: CostGroup, value: Any) -> str | None:
    return time.strftime("%Y-%m-%d", time.gmtime(value)) if name is CostGroup.DAY else value or None


async def sum_ledger(
    store: Store, tenant: str, since: float, until: float, by: tuple[str, ...], step: int = DAY, top: int | None = None
) -> Sequence[Record]:
    """By columns of the ledger, and by the `start` of each `step`. With `top`, only the dearest, and those first."""
    cut = next(cut for cut in CUTS if cut.step == step and set(by) <= {"tenant", "start", *cut.keeps})
    first, last = math.ceil(since / step) * step, math.floor(until / step) * step
    edges = {"head_end": float(first), "tail_start": float(last)}
    if first > last:
        edges = {"head_end": until, "tail_start": until}
    span = {"since": since, "until": until, "first": first, "last": last, **edges}
    return await store.fetch(_report(cut, by, top is not None), tenant=tenant, top=top, **span)


@cache
def _report(cut: Cut, by: tuple[str, ...], dearest: bool) -> Query:
    """One statement, which sees the mark, the sums and the stragglers at one instant."""
    tenant = bindparam("tenant", type_=ledger.c.tenant.type)
    first, last = (bindparam(name, type_=BigInteger) for name in ("first", "last"))
    since, head_end, tail_start, until = (
        bindparam(name, type_=Double) for name in ("since", "head_end", "tail_start", "until")
    )
    keys = [
        (start_of(ledger.c.at, cut.step) if name == "start" else func.coalesce(ledger.c[name], word(""))).label(name)
        for name in by
    ]
    columns = (*keys, *(measure.label(name) for name, measure in MEASURES.items()))
    ended = ledger.c.status != word(CallStatus.OPEN)

    def unsummed(start: ColumnElement[float], end: ColumnElement[float]) -> Any:
        return select(*columns).where(ledger.c.tenant == tenant, ended, ledger.c.at >= start, ledger.c.at < end)

    parts = union_all(
        select(*spend.c[*by, *MEASURES]).where(
            spend.c.tenant == tenant, spend.c.cut == word(cut.name), spend.c.start >= first, spend.c.start < last
        ),
        of_stragglers(*columns).where(
            stragglers.c.tenant == tenant, ended, ledger.c.at >= head_end, ledger.c.at < tail_start
        ),
        unsummed(since, head_end),
        unsummed(later_of(head_end, mark_of(spend)), tail_start),
        unsummed(tail_start, until),
    ).subquery()
    groups = [parts.c[name] for name in by]
    report = select(*groups, *(func.sum(parts.c[name]).label(name) for name in MEASURES)).group_by(*groups)
    if dearest:
        return Query(report.order_by(func.sum(parts.c.cost).desc(), *groups).limit(bindparam("top", type_=Integer)))
    return Query(report)
