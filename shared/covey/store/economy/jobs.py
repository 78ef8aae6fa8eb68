"""Gathers waiting calls into jobs, and hands each job to one worker at a time."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Integer, bindparam, delete, func, literal_column, or_, select, update

from covey.ids import new_id
from covey.store.database import Record
from covey.store.economy.calls import HEAD, RUN_GOES_ON
from covey.store.sql import DatabaseTime, Query, among, insert_into, word
from covey.store.store import Store
from covey.store.tables import batched_calls as calls
from covey.store.tables import provider_batches as jobs
from covey.store.tables import workers
from covey.store.transaction import Transaction

_REMEMBERED_FOR = 7 * 86_400
_OWNERS_NOTES = ("due_at", "poll_at", "lost_at", "cancelled")

_this = jobs.c.id == bindparam("job")
_unsent = (calls.c.job_id.is_(None), calls.c.result.is_(None))
_in_job = (calls.c.job_id == bindparam("job"), calls.c.result.is_(None))
_ready = calls.c.not_before <= bindparam("now")
_unwanted = or_(~RUN_GOES_ON, func.coalesce(calls.c.give_up_at, 1e18) <= bindparam("now"))
_LANES = Query(
    select(
        *calls.c["lane", "model"],
        func.count().label("count"),
        func.min(calls.c.most).label("most"),
        func.min(calls.c.created_at).label("oldest"),
        func.max(calls.c.created_at).label("newest"),
    )
    .where(calls.c.lane > word(""), *_unsent, _ready)
    .group_by(*calls.c["lane", "model"])
)
_IN_LANE = Query(
    select(*HEAD, _unwanted.label("unwanted"))
    .where(calls.c.lane == bindparam("lane"), *_unsent, _ready)
    .order_by(calls.c.id)
    .limit(bindparam("limit", type_=Integer))
)
_LOCK = Query(select(calls.c.id).where(among(calls.c.id, "ids"), *_unsent).order_by(calls.c.id).with_for_update())
_ASSIGN = Query(update(calls).where(among(calls.c.id, "ids")).values(job_id=bindparam("job")))
_INSERT = insert_into(jobs)
_HEADS = Query(select(*HEAD).where(*_in_job).order_by(calls.c.id))
_BODIES = Query(select(calls.c.id, calls.c.body).where(among(calls.c.id, "ids")))
_UNWANTED = Query(select(func.count()).where(*_in_job, _unwanted))
_alive = select(workers.c.id).where(workers.c.expires_at > DatabaseTime())
_free = (jobs.c.due_at <= bindparam("now"), or_(jobs.c.owner.is_(None), jobs.c.owner.not_in(_alive)))
_DUE = Query(select(jobs.c.id).where(*_free).order_by(jobs.c.due_at).limit(bindparam("limit", type_=Integer)))
_TAKE = Query(update(jobs).where(among(jobs.c.id, "ids"), *_free).values(owner=bindparam("me")).returning(*jobs.c))
_FOUND = Query(
    update(jobs)
    .where(_this, jobs.c.due_at.is_not(None), jobs.c.handle.is_(None))
    .values(provider_id=bindparam("provider_id"), handle=bindparam("handle"))
    .returning(jobs.c.id)
)
_LET_GO = Query(
    update(jobs)
    .where(_this, jobs.c.owner == bindparam("me"), jobs.c.due_at.is_not(None))
    .values(owner=None, **{name: bindparam(name) for name in _OWNERS_NOTES})
)
_close = update(jobs).where(_this).values(owner=None, due_at=None).returning(jobs.c.id)
_CLOSE, _CLOSE_UNSENT = Query(_close), Query(_close.where(jobs.c.handle.is_(None), jobs.c.due_at.is_not(None)))
_PUT_BACK = Query(
    update(calls).where(*_in_job).values(job_id=None, not_before=bindparam("after"), most=bindparam("at_most"))
)
_of_model = jobs.c.model == bindparam("model")
_OTHERS_OPEN = Query(select(jobs.c.id).where(_of_model, ~_this, jobs.c.due_at > literal_column("0")).limit(1))
_KNOWN = Query(select(jobs.c.provider_id).where(among(jobs.c.provider_id, "ids")))
_FORGET = Query(delete(jobs).where(jobs.c.due_at.is_(None), jobs.c.created_at < bindparam("before")))


async def read_lanes(store: Store) -> Sequence[Record]:
    return await store.fetch(_LANES, now=time.time())


async def read_lane(store: Store, lane: Record) -> Sequence[Record]:
    return await store.fetch(_IN_LANE, lane=lane["lane"], now=time.time(), limit=lane["most"])


async def open_job(store: Store, me: str, chosen: Sequence[Record]) -> dict[str, Any] | None:
    """None if another worker has taken any of these calls."""

    async def apply(tx: Transaction) -> dict[str, Any] | None:
        if len(await tx.fetch(_LOCK, ids=(ids := [call["id"] for call in chosen]))) < len(ids):
            return None
        job = {"id": new_id("job"), "model": chosen[0]["model"], "client": chosen[0]["client"], "count": len(ids)}
        job |= dict.fromkeys(("provider_id", "handle", "lost_at")) | {"cancelled": False, "owner": me}
        tx.insert(_INSERT, job := job | dict.fromkeys(("created_at", "due_at", "poll_at"), tx.now))
        await tx.fetch(_ASSIGN, ids=ids, job=job["id"])
        return job

    return await store.write(apply, patient=True)


async def take_due(store: Store, me: str, limit: int) -> list[dict[str, Any]]:
    if not (ids := [row[0] for row in await store.fetch(_DUE, now=time.time(), limit=limit)]):
        return []
    taken = await store.write(lambda tx: tx.fetch(_TAKE, ids=ids, now=tx.now, me=me), patient=True)
    return [dict(row) for row in taken]


async def calls_of(store: Store, job_id: str) -> Sequence[Record]:
    """Those not settled yet, in the order in which they are sent."""
    return await store.fetch(_HEADS, job=job_id)


async def bodies_of(store: Store, chosen: Sequence[Record]) -> dict[str, str]:
    return dict(map(tuple, await store.fetch(_BODIES, ids=[call["id"] for call in chosen])))


async def count_unwanted(store: Store, job_id: str) -> int:
    return int((await store.fetch(_UNWANTED, job=job_id, now=time.time()))[0][0])


async def record_handle(store: Store, job_id: str, provider_id: str, handle: str) -> bool:
    """Whoever owns the job by now. False if it has been given up."""
    values = {"job": job_id, "provider_id": provider_id, "handle": handle}
    return bool(await store.write(lambda tx: tx.fetch(_FOUND, **values), patient=True))


async def let_go(store: Store, me: str, job: dict[str, Any]) -> None:
    notes = {name: job[name] for name in _OWNERS_NOTES}
    await store.write(lambda tx: tx.fetch(_LET_GO, **notes, job=job["id"], me=me), patient=True)


async def close_job(store: Store, job_id: str) -> None:
    await store.write(lambda tx: tx.fetch(_CLOSE, job=job_id), patient=True)


async def put_back(store: Store, job_id: str, most: int, delay: float, *, unless_sent: bool = False) -> None:
    """The provider has run none of its calls. They go into other jobs."""

    async def apply(tx: Transaction) -> None:
        if await tx.fetch(_CLOSE_UNSENT if unless_sent else _CLOSE, job=job_id):
            await tx.fetch(_PUT_BACK, job=job_id, after=tx.now + delay, at_most=most)

    await store.write(apply, patient=True)


async def others_are_open(store: Store, job_id: str, model: str) -> bool:
    return bool(await store.fetch(_OTHERS_OPEN, job=job_id, model=model))


async def known_among(store: Store, provider_ids: list[str]) -> set[str]:
    return {row[0] for row in await store.fetch(_KNOWN, ids=provider_ids)}


async def forget_old_jobs(store: Store) -> None:
    await store.write(lambda tx: tx.fetch(_FORGET, before=tx.now - _REMEMBERED_FOR))
