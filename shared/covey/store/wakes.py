"""Wakes runs whose waits were found without a lock."""

from collections.abc import Sequence

from sqlalchemy import select

from covey.store import waits
from covey.store.database import Record
from covey.store.sql import Query, among
from covey.store.store import Store
from covey.store.tables import waits as wait_rows
from covey.store.transaction import Transaction

_STILL_OPEN = Query(select(wait_rows).where(among(wait_rows.c.id, "ids"), waits.OPEN).order_by(wait_rows.c.id))


async def wake_found(store: Store, found: Sequence[Record]) -> None:
    async def apply(tx: Transaction) -> None:
        for wait in await tx.fetch(_STILL_OPEN, ids=[row["id"] for row in found]):
            waits.resolve(tx, await tx.existing(wait["run_id"]), wait)

    await store.write(apply, [row["run_id"] for row in found])
