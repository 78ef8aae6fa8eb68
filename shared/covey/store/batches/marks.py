"""Marks rows as to be done, or not. It goes a chunk at a time, so a million rows hold no lock for long."""

from collections.abc import Callable

from sqlalchemy import bindparam, func, select

from covey.store.batches import window
from covey.store.batches.state import BatchState, ToDo, lock_batch
from covey.store.database import Record
from covey.store.sql import Query, among, update_by_key, word
from covey.store.store import Store
from covey.store.tables import batch_rows, runs
from covey.store.transaction import Transaction
from covey.types import RunStatus

CHUNK = 2000

# A row that has no run and nothing to do was cancelled before it started.
_status = func.coalesce(runs.c.status, word(RunStatus.CANCELLED)).label("status")
_rows = (
    select(
        batch_rows.c.position,
        batch_rows.c.label,
        batch_rows.c.to_do,
        batch_rows.c.run_id,
        batch_rows.c.plan,
        _status,
        runs.c.error,
    )
    .outerjoin_from(batch_rows, runs, runs.c.id == batch_rows.c.run_id)
    .where(batch_rows.c.batch_id == bindparam("batch"))
)
AT = Query(_rows.where(among(batch_rows.c.position, "keys")))
LABELLED = Query(_rows.where(among(batch_rows.c.label, "keys")))
_RANGE = Query(_rows.where(batch_rows.c.position >= bindparam("start"), batch_rows.c.position < bindparam("stop")))
_MARK = update_by_key(batch_rows, ["to_do"])
FINAL = {status.value for status in RunStatus if status.final}

Pick = Callable[[Record], bool]


def has_ended(row: Record) -> bool:
    return row["to_do"] is None and row["status"] in FINAL


async def mark_all(store: Store, batch: BatchState, pick: Pick, to_do: ToDo | None) -> None:
    for start in range(0, batch.total, CHUNK):
        rows = await store.fetch(_RANGE, batch=batch.id, start=start, stop=min(batch.total, start + CHUNK))
        if positions := [row["position"] for row in rows if pick(row)]:
            await mark(store, batch.id, positions, pick, to_do)


async def mark(store: Store, batch_id: str, positions: list[int], pick: Pick, to_do: ToDo | None) -> None:
    async def apply(tx: Transaction) -> None:
        batch = await lock_batch(tx, batch_id)
        for row in filter(pick, await tx.fetch(AT, batch=batch_id, keys=positions)):
            batch.add(row["status"], (to_do is None) - (row["to_do"] is None))
            batch.next_row = min(batch.next_row, row["position"])
            next_step = to_do if row["run_id"] or to_do is None else ToDo.START
            tx.update(_MARK, {"key_batch_id": batch_id, "key_position": row["position"], "to_do": next_step})
        await window.advance(tx, batch)

    await store.write(apply)
