"""A tenant's throughput, spend and backlog."""

import time
from collections import defaultdict
from functools import cache

from sqlalchemy import BigInteger, Double, bindparam, func, select, union_all

from covey.money import from_nanos
from covey.store.batches.state import PENDING, Phase
from covey.store.costs import sum_ledger
from covey.store.sql import Query, word
from covey.store.state import HELD
from covey.store.store import Store
from covey.store.sums import DAY, HOUR, MINUTE, endings, later_of, mark_of, start_of
from covey.store.tables import batches, runs
from covey.types import RunStatus
from covey.types.insights import Overview, QueueBacklog, Window

_PERIODS = {Window.HOUR: (MINUTE, 60), Window.DAY: (HOUR, 24), Window.MONTH: (DAY, 30)}
_FINAL = [status for status in RunStatus if status.final]

_tenant = bindparam("tenant", type_=runs.c.tenant.type)
_COUNTS = Query(
    select(
        *(
            select(func.count()).where(runs.c.tenant == _tenant, runs.c.status == word(status)).scalar_subquery()
            for status in (RunStatus.RUNNING, RunStatus.WAITING, HELD)
        ),
        select(func.sum(PENDING))
        .where(batches.c.tenant.concat(word("")) == _tenant, batches.c.finished_at.is_(None))
        .where(batches.c.phase.in_([word(Phase.RUNNING), word(Phase.PAUSED)]))
        .scalar_subquery(),
    )
)
_QUEUES = Query(
    select(runs.c.queue.label("name"), func.count().label("queued"), func.min(runs.c.queued_at).label("oldest_at"))
    .where(runs.c.tenant == _tenant, runs.c.status == word(RunStatus.QUEUED))
    .group_by(runs.c.queue)
    .order_by(runs.c.queue)
)


@cache
def _endings(step: int) -> Query:
    start = start_of(runs.c.finished_at, step).label("start")
    return Query(
        union_all(
            select(endings.c.start, endings.c.status, endings.c.runs).where(
                endings.c.tenant == _tenant,
                endings.c.step == min(step, HOUR),
                endings.c.start >= bindparam("first", type_=BigInteger),
            ),
            select(start, runs.c.status, func.count())
            .where(runs.c.finished_at >= later_of(bindparam("since", type_=Double), mark_of(endings)))
            .where(runs.c.tenant.concat(word("")) == _tenant)  # Or SQLite would read all of the tenant's runs.
            .group_by(start, runs.c.status),
        )
    )


async def read_overview(store: Store, tenant: str, window: Window) -> Overview:
    step, count = _PERIODS[window]
    end = (int(time.time()) // step + 1) * step
    first = end - count * step
    ended: dict[int, dict[str, int]] = defaultdict(lambda: dict.fromkeys(_FINAL, 0))
    for start, status, number in await store.fetch(_endings(step), tenant=tenant, first=first, since=float(first)):
        ended[start - start % step][status] += number
    spent = {row["start"]: row for row in await sum_ledger(store, tenant, float(first), float(end), ("start",), step)}
    [(running, waiting, held, rows)] = await store.fetch(_COUNTS, tenant=tenant)
    periods = [
        {
            "starts_at": start,
            "ended": ended[start],
            "cost_usd": from_nanos(int(spent[start]["cost"]) if start in spent else 0),
            "cost_complete": start not in spent or not spent[start]["unknown_costs"],
        }
        for start in range(first, end, step)
    ]
    queues = [QueueBacklog.model_validate(dict(row)) for row in await store.fetch(_QUEUES, tenant=tenant)]
    backlog = {"running": running, "waiting": waiting, "queues": queues, "held": held + int(rows or 0)}
    return Overview.model_validate({"step_s": step, "periods": periods, **backlog})
