"""Deletes what `[retention]` no longer keeps.

What is pinned, unfinished or continued by a schedule is spared, and is not counted.
"""

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Table, bindparam, delete, false, select, tuple_

from covey.config.automation import RetentionConfig
from covey.store import trash
from covey.store.sessions.line import IN_LINE, LINES, SESSIONS
from covey.store.sql import Query, word
from covey.store.state import TRASH
from covey.store.store import Store
from covey.store.tables import batches, firings, runs, schedules, sessions
from covey.store.transaction import Transaction
from covey.types.schedules import FiringStatus
from covey.types.sessions import Source

_CHUNK = 200

Discard = Callable[[Store, list[str], float], Awaitable[None]]


class _Kind(NamedTuple):
    next_tenant: Query
    nth_newest: Query
    older: Query
    discard: Discard


def _kind(table: Table, age: ColumnElement[Any], discard: Discard, *conditions: ColumnElement[bool]) -> _Kind:
    mine = (table.c.tenant == bindparam("tenant"), *conditions)
    later = select(table.c.tenant).where(table.c.tenant > bindparam("tenant")).order_by(table.c.tenant).limit(1)
    nth = select(age).where(*mine).order_by(age.desc()).offset(bindparam("skip", type_=BigInteger)).limit(1)
    older = select(table.c.id).where(*mine, age < bindparam("before")).order_by(age).limit(_CHUNK)
    return _Kind(Query(later), Query(nth), Query(older), discard)


async def _discard_sessions(store: Store, ids: list[str], before: float) -> None:
    async def apply(tx: Transaction) -> None:
        locked, busy = await SESSIONS.lock(tx, ids), {row[0] for row in await tx.fetch(LINES, ids=ids)}
        idle = [locked[key] for key in ids if key in locked and key not in busy]
        await trash.discard_sessions(tx, [each.id for each in idle if not each.pinned and each.updated_at < before])

    await store.write(apply)


async def _discard_trees(store: Store, ids: list[str], before: float) -> None:
    async def apply(tx: Transaction) -> None:
        found = [await tx.run(run_id) for run_id in ids]
        await trash.discard_trees(tx, [run.id for run in found if run and (run.finished_at or before) < before])

    await store.write(apply, ids)


async def _discard_batches(store: Store, ids: list[str], _: float) -> None:
    async def apply(tx: Transaction) -> None:
        for batch_id in sorted(ids):
            await trash.discard_batch(tx, batch_id)

    await store.write(apply)


def _none(table: Table, *conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """Not `NOT EXISTS`, of which PostgreSQL may make a join that reads every busy session for each old one."""
    mine = select(table.c.id).where(table.c.session_id == sessions.c.id, *conditions)
    return mine.limit(1).scalar_subquery().is_(None)


_SESSIONS = _kind(
    sessions,
    sessions.c.updated_at,
    _discard_sessions,
    sessions.c.source == bindparam("source"),
    sessions.c.pinned == false(),
    _none(runs, *IN_LINE),
    _none(schedules),
)
_alone = (
    runs.c.finished_at.is_not(None),
    *(runs.c[name].is_(None) for name in ("parent_id", "session_id", "batch_id")),
)
_BESIDES_SESSIONS = {
    Source.MANUAL: [_kind(runs, runs.c.finished_at, _discard_trees, *_alone)],
    Source.BATCH: [_kind(batches, batches.c.finished_at, _discard_batches, batches.c.finished_at.is_not(None))],
}
_key = (firings.c.schedule_id, firings.c.scheduled_at)
_over = (firings.c.status != word(status) for status in (FiringStatus.QUEUED, FiringStatus.STARTED))
_old = select(*_key).where(firings.c.scheduled_at < bindparam("before"), *_over).limit(1000)
_OLD_FIRINGS = Query(delete(firings).where(tuple_(*_key).in_(_old)).returning(firings.c.schedule_id))


async def apply_retention(store: Store, rules: Mapping[Source, RetentionConfig]) -> None:
    for source, rule in rules.items():
        aged = time.time() - rule.max_age if rule.max_age else 0.0
        for kind in (_SESSIONS, *_BESIDES_SESSIONS.get(source, ())):
            tenant = TRASH
            while found := await store.fetch(kind.next_tenant, tenant=tenant):
                await _trim(store, kind, aged, rule.max_count, tenant=(tenant := found[0][0]), source=source)
        if source is Source.CRON and aged:
            await _forget_firings(store, aged)


async def _trim(store: Store, kind: _Kind, before: float, count: int | None, **scope: str) -> None:
    for (oldest_kept,) in await store.fetch(kind.nth_newest, **scope, skip=count - 1) if count else ():
        before = max(before, oldest_kept)
    while ids := [row[0] for row in await store.fetch(kind.older, **scope, before=before)]:
        await kind.discard(store, ids, before)


async def _forget_firings(store: Store, before: float) -> None:
    while await store.write(lambda tx: tx.fetch(_OLD_FIRINGS, before=before)):
        pass
