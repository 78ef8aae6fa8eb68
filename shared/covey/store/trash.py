"""Deletion. A thing is first handed to a tenant that no caller has, and then removed in bounded batches.

The ledger is kept.
"""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Table, bindparam, delete, select, update

from covey.errors import not_found
from covey.store import budgets, endings, pins, tables
from covey.store.batches.state import BATCHES
from covey.store.sessions.line import LINES, SESSIONS
from covey.store.sessions.messages import LINE
from covey.store.sql import Query, among, below, word
from covey.store.state import TRASH
from covey.store.store import Store
from covey.store.tables import batch_rows, batches, files, firings, inherited_turns, runs, schedules, sessions
from covey.store.transaction import Transaction

_CHUNK = 500


def _hide(table: Table, condition: ColumnElement[bool]) -> Query:
    keys = {name: None for name in ("idempotency_key", "fingerprint") if name in table.c}
    return Query(update(table).where(condition).values(tenant=TRASH, **keys))


def _in_trash(table: Table) -> Query:
    return Query(select(table.c.id).where(table.c.tenant == word(TRASH)).order_by(table.c.id.desc()).limit(_CHUNK))


def _drop(column: ColumnElement[str]) -> Query:
    return Query(delete(column.table).where(among(column, "ids")))


def _drop_some(owner: ColumnElement[str], key: ColumnElement[object], count: int) -> Query:
    mine = owner == bindparam("owner")
    return Query(delete(owner.table).where(mine, key.in_(select(key).where(mine).limit(count))).returning(key))


_HIDE_RUNS = _hide(runs, among(runs.c.id, "ids"))
_HIDE_BELOW = _hide(runs, below(runs.c.path, bindparam("root", type_=runs.c.path.type)) & runs.c.parent_id.is_not(None))
_HIDE_IN_SESSIONS = _hide(runs, among(runs.c.session_id, "ids") & runs.c.session_id.is_not(None))
_HIDE_BATCH = _hide(batches, batches.c.id == bindparam("batch"))
_OF_BATCH = Query(select(runs.c.id).where(runs.c.batch_id == bindparam("batch")).limit(_CHUNK))
_TRASH = {table: _in_trash(table) for table in (runs, sessions, batches, schedules)}
_OF_RUNS = [pins.DROP] + [
    _drop(c)
    for c in (
        tables.journal.c.run_id,
        tables.outputs.c.run_id,
        tables.waits.c.run_id,
        tables.groups.c.parent_id,
        runs.c.id,
    )
]
_BUDGETS = _drop(tables.budgets.c.id)
_OF_SESSIONS = [pins.DROP, _drop(inherited_turns.c.session_id), _drop(sessions.c.id)]
_PARTS = {
    batches: [
        _drop_some(batch_rows.c.batch_id, batch_rows.c.position, 5000),
        _drop_some(files.c.batch_id, files.c.id, 50),
    ],
    schedules: [_drop_some(firings.c.schedule_id, firings.c.scheduled_at, 5000)],
}
_WHOLE = {table: _drop(table.c.id) for table in _PARTS}


async def delete_session(store: Store, tenant: str, session_id: str) -> None:
    """With its runs, which are cancelled if they have not ended."""

    async def apply(tx: Transaction) -> None:
        session = await SESSIONS.lock_one(tx, session_id)
        if session is None or session.tenant != tenant:
            raise not_found("session", session_id)
        for run in await tx.lock_matching(LINE, session=session_id):
            await endings.cancel(tx, run, "Its session was deleted.")
        await discard_sessions(tx, [session_id])

    await store.write(apply, [row["id"] for row in await store.fetch(LINES, ids=[session_id])])


async def discard_sessions(tx: Transaction, ids: list[str]) -> None:
    locked = await SESSIONS.lock(tx, ids)
    for session_id in ids:
        locked[session_id].tenant, locked[session_id].idempotency_key = TRASH, None
    await tx.fetch(_HIDE_IN_SESSIONS, ids=ids)
    tx.effects.trashed = True


async def discard_trees(tx: Transaction, root_ids: list[str]) -> None:
    """They have ended."""
    for root_id in root_ids:
        if (await tx.existing(root_id)).children:
            await tx.fetch(_HIDE_BELOW, root=root_id)
    await tx.fetch(_HIDE_RUNS, ids=root_ids)
    tx.effects.trashed = True


async def discard_batch(tx: Transaction, batch_id: str) -> bool:
    """Only if it has ended."""
    batch = await BATCHES.lock_one(tx, batch_id)
    if ended := batch is not None and batch.finished_at is not None:
        await tx.fetch(_HIDE_BATCH, batch=batch_id)
        tx.effects.trashed = True
    return ended


async def empty_trash(store: Store) -> bool:
    """True if there may be more."""
    if ids := [row[0] for row in await store.fetch(_TRASH[runs])]:
        await _drop_runs(store, ids)
    elif ids := [row[0] for row in await store.fetch(_TRASH[sessions])]:
        await store.write(lambda tx: _run_all(tx, _OF_SESSIONS, ids))
    elif ids := [row[0] for row in await store.fetch(_TRASH[batches])]:
        if its_runs := [row[0] for row in await store.fetch(_OF_BATCH, batch=ids[0])]:
            await _drop_runs(store, its_runs)
        else:
            await store.write(lambda tx: _drop_in_parts(tx, batches, ids[0]))
    elif ids := [row[0] for row in await store.fetch(_TRASH[schedules])]:
        await store.write(lambda tx: _drop_in_parts(tx, schedules, ids[0]))
    return bool(ids)


async def _drop_runs(store: Store, ids: list[str]) -> None:
    async def apply(tx: Transaction) -> None:
        tx.defer(drop, None)  # Last, since another write of this commit may still add to one of them.

    async def drop(tx: Transaction, _: list[None]) -> None:
        await _run_all(tx, _OF_RUNS, ids)
        await tx.fetch(_BUDGETS, ids=[budgets.id_for(run_id) for run_id in ids])

    await store.write(apply, ids)


async def _run_all(tx: Transaction, queries: Sequence[Query], ids: list[str]) -> None:
    for query in queries:
        await tx.fetch(query, ids=ids)


async def _drop_in_parts(tx: Transaction, table: Table, owner: str) -> None:
    for query in _PARTS[table]:
        if await tx.fetch(query, owner=owner):
            return
    await _run_all(tx, [pins.DROP, _WHOLE[table]], [owner])
    await tx.fetch(_BUDGETS, ids=[budgets.id_for(owner)])
