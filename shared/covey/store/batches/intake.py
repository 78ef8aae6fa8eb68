"""How a batch comes to exist: its rows are stored unseen, a chunk at a time, and one last write starts it."""

from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import bindparam, delete, select, union_all, update

from covey.errors import ApiError, invalid
from covey.ids import new_id
from covey.store import budgets, files, pins
from covey.store.batches import plans, window
from covey.store.batches.plans import read_plan
from covey.store.batches.state import BATCHES, BatchState, Phase, ToDo
from covey.store.database import Duplicate, Record
from covey.store.sql import Query, among, insert_into, update_by_key
from covey.store.store import Store
from covey.store.submissions import Idempotency
from covey.store.tables import batch_rows, batches
from covey.store.tables import files as file_rows
from covey.store.transaction import Transaction

_CHUNK = 5000
_FINGERPRINTS = ("fingerprint", "later_fingerprint")


class NewRow(NamedTuple):
    number: int
    label: str | None
    cells: str
    file: files.NewFile | None


class Launch(NamedTuple):
    limit: int | None
    width: int | None
    cap: int | None
    idempotency: Idempotency | None
    fingerprint: str
    supersedes: bool
    """It takes the place of an earlier batch with this fingerprint. Otherwise finding one raises `Duplicate`."""


_mine = batch_rows.c.batch_id == bindparam("batch")
_of_tenant = batches.c.tenant == bindparam("of_tenant")

_INSERT = insert_into(batches)
_INSERT_ROW = insert_into(batch_rows)
_IDENTIFY = update_by_key(batches, ["idempotency_key", "request_digest", "fingerprint"])
_SUPERSEDE = Query(
    update(batches).where(_of_tenant, batches.c.fingerprint == bindparam("old")).values(fingerprint=None)
)
_FORGET = update_by_key(batches, _FINGERPRINTS)
_BY_KEY = Query(select(batches).where(_of_tenant, batches.c.idempotency_key == bindparam("key")))
_BY_CONTENT = Query(
    union_all(
        *(select(batches).where(_of_tenant, batches.c[name] == bindparam("fingerprint")) for name in _FINGERPRINTS)
    )
)
_LABELLED = Query(select(batch_rows.c.label, batch_rows.c.number).where(_mine, among(batch_rows.c.label, "labels")))
_DROP_ROWS = Query(delete(batch_rows).where(_mine, batch_rows.c.position >= bindparam("start")))
_DROP_FILES = Query(delete(file_rows).where(file_rows.c.batch_id == bindparam("batch")))
_DROP = Query(delete(batches).where(batches.c.id == bindparam("batch")))


async def find_by_key(store: Store, tenant: str, idempotency: Idempotency) -> str | None:
    for row in await store.fetch(_BY_KEY, of_tenant=tenant, key=idempotency.key):
        idempotency.require_same(row["request_digest"])
        return str(row["id"])
    return None


async def find_by_content(store: Store, tenant: str, fingerprint: str) -> Record | None:
    return max(
        await store.fetch(_BY_CONTENT, of_tenant=tenant, fingerprint=fingerprint), key=itemgetter("id"), default=None
    )


async def forget_fingerprint(store: Store, batch_id: str) -> None:
    await store.write(lambda tx: tx.fetch(_FORGET, key_id=batch_id, **dict.fromkeys(_FINGERPRINTS)))


async def begin(store: Store, tenant: str, name: str | None, content: str, plan: plans.Plan) -> str:
    async def apply(tx: Transaction) -> str:
        await tx.shares.accept(tx.fetch, tenant)
        batch_id = new_id("batch")
        batch = BatchState(batch_id, tenant, content, plans.keep(tx, plan, batch_id), new_mark_at=tx.now)
        blank = dict.fromkeys(("idempotency_key", "request_digest", "fingerprint"))
        tx.insert(_INSERT, {**vars(batch), **blank, "user_id": plan.asked.user, "name": name, "created_at": tx.now})
        return batch_id

    return await store.write(apply)


async def add_rows(store: Store, batch_id: str, rows: Sequence[NewRow]) -> None:
    async def apply(tx: Transaction) -> None:
        batch = await _loading(tx, batch_id)
        shared = {"batch_id": batch_id, "run_id": None, "plan": None, "to_do": ToDo.START.value}
        for position, (number, label, cells, file) in enumerate(rows, batch.size):
            own = {"position": position, "number": number, "label": label, "cells": cells}
            tx.insert(_INSERT_ROW, {**shared, **own, "file_id": file and files.add(tx, file, batch_id)})
        batch.size += len(rows)
        batch.new_mark_at = tx.now

    try:
        await store.write(apply)
    except Duplicate:
        earlier = await store.fetch(_LABELLED, batch=batch_id, labels=[row.label for row in rows])
        seen = {row["label"]: row["number"] for row in earlier}
        for row in rows:
            if (first := seen.setdefault(row.label, row.number)) != row.number:
                raise invalid(
                    f"Row {row.number} has the id {row.label!r}, as row {first} has. Make the ids unique, "
                    'or name another id_column ("" for none).',
                    "duplicate_id",
                ) from None
        raise


async def start(store: Store, batch_id: str, launch: Launch) -> None:
    """Raises `Duplicate` if an equal request got there first."""

    async def apply(tx: Transaction) -> None:
        batch, key = await _loading(tx, batch_id), launch.idempotency
        if launch.supersedes:
            await tx.fetch(_SUPERSEDE, of_tenant=batch.tenant, old=launch.fingerprint)
        identity = {"idempotency_key": key and key.key, "request_digest": key and key.request_digest}
        tx.update(_IDENTIFY, {"key_id": batch_id, "fingerprint": launch.fingerprint, **identity})
        if launch.cap is not None:
            budgets.create(tx, budgets.id_for(batch_id), batch.tenant, launch.cap)
            batch.budget_id, batch.asked_cap = budgets.id_for(batch_id), launch.cap
        batch.phase, batch.width = Phase.RUNNING, launch.width or (await read_plan(tx.fetch, batch.plan)).width
        batch.total = min(batch.size, launch.limit or batch.size)
        batch.restart_marks(tx.now)
        await window.advance(tx, batch)

    await store.write(apply)


async def discard(store: Store, batch_id: str) -> None:
    """Remove a batch, unless it has been started."""

    async def apply(tx: Transaction) -> bool:
        batch = await BATCHES.lock_one(tx, batch_id)
        if batch is None or batch.phase != Phase.LOADING:
            return False
        batch.size, batch.new_mark_at = max(0, batch.size - _CHUNK), 0
        await tx.fetch(_DROP_ROWS, batch=batch_id, start=batch.size)
        for query in () if batch.size else (_DROP_FILES, pins.DROP, _DROP):
            await tx.fetch(query, batch=batch_id, ids=[batch_id])
        return batch.size > 0

    while await store.write(apply):
        pass


async def _loading(tx: Transaction, batch_id: str) -> BatchState:
    batch = await BATCHES.lock_one(tx, batch_id)
    if batch is None or not batch.new_mark_at:
        raise ApiError(503, "unavailable", "Storing the rows stalled, and was given up. Try again.")
    return batch
