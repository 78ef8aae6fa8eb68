"""What the fleet has in hand now. Each query reads an index of unfinished work, so history costs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import case, func, select, union_all

from covey.store import waits
from covey.store.batches.state import PENDING, Phase
from covey.store.database import Record
from covey.store.sql import Query, word
from covey.store.store import Store
from covey.store.tables import batches, deliveries, runs, schedules
from covey.store.tables import waits as wait_rows

_queued = union_all(
    *(
        select(*runs.c["queue", "priority", "queued_at"]).where(
            runs.c.queue > word(""), runs.c.queued_at.is_not(None), sent
        )
        for sent in (runs.c.published_at.is_(None), runs.c.published_at.is_not(None))
    )
).subquery()

QUERIES = {
    "queued": Query(
        select(_queued.c.queue, _queued.c.priority, func.count(), func.min(_queued.c.queued_at)).group_by(
            _queued.c.queue, _queued.c.priority
        )
    ),
    # Not `IS NOT NULL`: SQLite would sooner read the whole table than go through the index.
    "running": Query(select(runs.c.queue, func.count()).where(runs.c.owner > word("")).group_by(runs.c.queue)),
    "waits": Query(
        select(
            wait_rows.c.kind,
            func.count(),
            func.min(wait_rows.c.created_at),
            func.min(case((wait_rows.c.kind == word("timer"), wait_rows.c.due_at))),
        )
        .where(waits.OPEN, wait_rows.c.subject >= word(""))
        .group_by(wait_rows.c.kind)
    ),
    "batches": Query(
        select(batches.c.phase, batches.c.pause_code, func.count(), func.sum(PENDING))
        .where(batches.c.finished_at.is_(None), batches.c.id > word(""), batches.c.phase != word(Phase.LOADING))
        .group_by(batches.c.phase, batches.c.pause_code)
    ),
    "deliveries": Query(
        select(deliveries.c.webhook, func.count(), func.min(deliveries.c.created_at))
        .where(deliveries.c.due_at.is_not(None))
        .group_by(deliveries.c.webhook)
    ),
    "schedules": Query(select(func.min(schedules.c.due_at)).where(schedules.c.due_at.is_not(None))),
}


@dataclass(frozen=True)
class Census:
    queued: Sequence[Record]
    running: Sequence[Record]
    waits: Sequence[Record]
    batches: Sequence[Record]
    deliveries: Sequence[Record]
    schedules: Sequence[Record]


async def take_census(store: Store) -> Census:
    return Census(**{name: await store.fetch(query) for name, query in QUERIES.items()})
