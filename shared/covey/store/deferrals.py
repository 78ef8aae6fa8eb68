"""Runs that are parked for a rate limit. A wait's subject names the line that it stands in."""

from collections.abc import Sequence

from sqlalchemy import bindparam, func, select

from covey.journal import ModelDeferred
from covey.store import waits
from covey.store.database import Record
from covey.store.sql import Query, among, update_by_key, word
from covey.store.store import Store
from covey.store.tables import waits as wait_rows
from covey.store.transaction import Transaction

PREFIX = "limit "
TIME_TO_WAKE = 0.75
"""A wait ends this long before the run's turn."""
_CHUNK = 500

_LINES = Query(
    select(wait_rows.c.subject, func.count(), func.max(wait_rows.c.due_at) + TIME_TO_WAKE)
    .where(wait_rows.c.subject > word(PREFIX), wait_rows.c.subject < word("limit!"), waits.OPEN)
    .group_by(wait_rows.c.subject)
)
_in_order = (
    select(wait_rows.c.id, wait_rows.c.run_id, wait_rows.c.due_at).where(waits.OPEN).order_by(wait_rows.c.due_at)
)
_LINE = Query(_in_order.where(wait_rows.c.subject == bindparam("subject")))
_STILL_OPEN = Query(_in_order.where(among(wait_rows.c.id, "ids")))
_MOVE = update_by_key(wait_rows, ["due_at"])


async def read_lines(store: Store) -> Sequence[Record]:
    """Each line's subject, its length, and the last turn in it."""
    return await store.fetch(_LINES)


async def close_up(store: Store, subject: str, model: str, first: float, spacing: float) -> None:
    """Bring the turns of a line forward, without waking anyone."""
    line = await store.fetch(_LINE, subject=subject)
    turns = {wait["id"]: first + place * spacing for place, wait in enumerate(line)}

    async def apply(tx: Transaction) -> None:
        for wait in await tx.fetch(_STILL_OPEN, ids=[wait["id"] for wait in chunk]):
            if (due_at := turns[wait["id"]] - TIME_TO_WAKE) < wait["due_at"]:
                tx.update(_MOVE, {"key_id": wait["id"], "due_at": due_at})
                tx.append(await tx.existing(wait["run_id"]), ModelDeferred(model, turns[wait["id"]]).note())

    for start in range(0, len(line), _CHUNK):
        chunk = line[start : start + _CHUNK]
        await store.write(apply, [wait["run_id"] for wait in chunk])
