"""The fleet's running totals."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import JSON, Double, Text, bindparam, cast, func, select, true
from sqlalchemy.dialects import sqlite

from covey import metrics
from covey.store.database import Unavailable
from covey.store.sql import Query
from covey.store.store import Store
from covey.store.tables import of_metrics, table_of

log = logging.getLogger(__name__)

SAVE_SECONDS = 2

counters = table_of(of_metrics.CounterRow)


def _add(insert: Any) -> Any:
    amounts = bindparam("amounts", type_=Text)
    pairs = func.json_each(amounts) if insert is sqlite.insert else func.json_each_text(cast(amounts, JSON))
    rows = pairs.table_valued("key", "value")
    # In one order everywhere, so that two processes cannot deadlock. SQLite's parser needs the WHERE.
    ordered = select(rows.c.key, cast(rows.c.value, Double)).where(true()).order_by(rows.c.key)
    statement = insert(counters).inline().from_select(["series", "total"], ordered)
    return statement.on_conflict_do_update(
        index_elements=["series"], set_={"total": counters.c.total + statement.excluded.total}
    )


_ADD = Query(_add)
_ALL = Query(select(counters))


async def save_counts(store: Store) -> None:
    """Add what this process has counted to the totals. Through an outage, it keeps its counts."""
    if not (counts := metrics.take()):
        return
    amounts = json.dumps({json.dumps(series): amount for series, amount in counts.items()})
    try:
        if isinstance(store.location, Path):
            await store.write(lambda tx: tx.fetch(_ADD, amounts=amounts))
        else:  # Every process wants these rows. In a transaction, one that froze would hold up all the others' steps.
            await store.database.fetch(_ADD, {"amounts": amounts})
    except Unavailable:
        metrics.put_back(counts)
    except Exception:
        log.exception("Dropped the counts of %d series", len(counts))  # Kept, they would be refused for good.


@asynccontextmanager
async def saving_counts(store: Store) -> AsyncIterator[None]:
    ending = asyncio.Event()

    async def keep_saving() -> None:
        while not ending.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(ending.wait(), SAVE_SECONDS)
            await save_counts(store)
        await save_counts(store)

    saving = asyncio.create_task(keep_saving())
    try:
        yield
    finally:
        ending.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(saving, 2)


async def read_totals(store: Store) -> dict[tuple[str, ...], float]:
    return {tuple(json.loads(series)): total for series, total in await store.fetch(_ALL)}
