"""Keeps the broker supplied: with the runs that were held back in SQL, and with those whose message was lost."""

from collections.abc import Collection, Iterable

from sqlalchemy import Integer, bindparam, func, select, tuple_

from covey import metrics
from covey.store.moves import publish
from covey.store.shares import HELD_BACK, IN_FLOW, Flow, Shares
from covey.store.sql import Query, among
from covey.store.store import Store
from covey.store.tables import runs
from covey.store.transaction import Transaction

_BATCH = 500

_root_id = func.substr(runs.c.path, 1, func.length(runs.c.id), type_=runs.c.id.type)
_of_jobs = among(func.coalesce(runs.c.batch_id, runs.c.session_id, _root_id), "jobs")
_flow = runs.c[Flow._fields]
_held = select(runs.c.id).where(*IN_FLOW, *HELD_BACK).order_by(runs.c.queued_at, runs.c.id)
_held = _held.limit(bindparam("count", type_=Integer))
_passed = select(runs.c.id).where(
    runs.c.queue == bindparam("queue"), runs.c.lane == bindparam("lane"), runs.c.published_at < bindparam("before")
)
_passed = _passed.order_by(runs.c.published_at, runs.c.id).limit(_BATCH)

# With `queue =` in it, PostgreSQL would walk another index through the whole backlog.
_NEXT_FLOW = Query(
    select(*_flow)
    .where(*HELD_BACK)
    .where(tuple_(*_flow) > tuple_(*(bindparam(column.name, type_=column.type) for column in _flow)))
    .order_by(*_flow)
    .limit(1)
)
_HELD, _HELD_OF_JOBS = Query(_held), Query(_held.where(_of_jobs))
_PASSED, _PASSED_OF_JOBS = Query(_passed), Query(_passed.where(_of_jobs))


async def release(store: Store, shares: Shares, queues: Iterable[str], jobs: Collection[str] | None) -> bool:
    """Publish as many held-back runs as there is room for, oldest first: all, or those of some trees and batches."""
    more = False
    for queue in queues:
        flow = Flow(queue, "", "")
        while (found := await store.fetch(_NEXT_FLOW, **flow._asdict())) and found[0]["queue"] == queue:
            more |= await _release(store, shares, flow := Flow(*found[0]), jobs)
    return more


async def _release(store: Store, shares: Shares, flow: Flow, jobs: Collection[str] | None) -> bool:
    # The runs before the room: a worker that releases at the same time has then either taken these very runs, or is
    # counted. The other way round, both would fill the same room.
    query = _HELD if jobs is None else _HELD_OF_JOBS
    found = await store.fetch(query, **flow._asdict(), count=_BATCH, jobs=list(jobs or ()))
    free, lane = await shares.room(store.fetch, flow)

    async def apply(tx: Transaction) -> None:
        for run_id in ids:
            if (run := await tx.run(run_id)) and run.queued_at is not None and run.published_at is None:
                publish(tx, run, lane)

    if ids := [row[0] for row in found[:free]]:
        await store.write(apply, ids)
    return len(ids) == _BATCH


async def republish(store: Store, queue: str, lane: str, before: float, jobs: Collection[str] | None) -> bool:
    """The broker has no message from before a time. Publish again the runs that still count on one."""
    query = _PASSED if jobs is None else _PASSED_OF_JOBS
    ids = [row[0] for row in await store.fetch(query, queue=queue, lane=lane, before=before, jobs=list(jobs or ()))]

    async def apply(tx: Transaction) -> None:
        for run_id in ids:
            if (run := await tx.run(run_id)) and run.published_at is not None and run.published_at < before:
                run.published_at = None
                if run.queued_at is not None:
                    metrics.RECOVERIES.add("message_lost")
                    publish(tx, run, lane)

    if ids:
        await store.write(apply, ids)
    return len(ids) == _BATCH
