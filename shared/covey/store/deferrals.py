"""Runs that are parked for a rate limit. A wait's subject names the line that it stands in."""

import time

from sqlalchemy import bindparam, func, select

from covey.journal import ModelDeferred
from covey.store import waits
from covey.store.sql import Query, among, update_by_key, word
from covey.store.store import Store
from covey.store.tables import waits as wait_rows
from covey.store.transaction import Transaction

PREFIX = "limit "
TIME_TO_WAKE = 0.75
"""A wait ends this long before the run's turn."""
_CHUNK = 500
_COUNTED_A_SECOND = 2000

_LAST_BEFORE = Query(
    select(wait_rows.c.subject, wait_rows.c.due_at)
    .where(wait_rows.c.subject > word(PREFIX), wait_rows.c.subject < bindparam("subject"), waits.OPEN)
    .order_by(wait_rows.c.subject.desc(), wait_rows.c.due_at.desc())
    .limit(1)
)
_LENGTH = Query(select(func.count()).where(wait_rows.c.subject == bindparam("subject"), waits.OPEN))
_in_order = (
    select(wait_rows.c.id, wait_rows.c.run_id, wait_rows.c.due_at).where(waits.OPEN).order_by(wait_rows.c.due_at)
)
_LINE = Query(_in_order.where(wait_rows.c.subject == bindparam("subject")))
_STILL_OPEN = Query(_in_order.where(among(wait_rows.c.id, "ids")))
_MOVE = update_by_key(wait_rows, ["due_at"])


_lengths: dict[tuple[str, float], tuple[int, float]] = {}


async def read_lines(store: Store) -> list[tuple[str, int, float]]:
    """Each line's subject, its length, and the last turn in it.

    While that turn stays the same, a long line is seldom counted. It can only have shrunk, so it is closed up later.
    """
    lengths, subject, now = {}, "limit!", time.monotonic()
    while found := await store.fetch(_LAST_BEFORE, subject=subject):
        subject, _ = line = tuple(found[0])
        length, counted_at = _lengths.get(line, (0, now))
        if now - counted_at >= length / _COUNTED_A_SECOND:
            length, counted_at = (await store.fetch(_LENGTH, subject=subject))[0][0], now
        lengths[line] = length, counted_at
    _lengths.clear()
    _lengths.update(lengths)
    return [(subject, length, due_at + TIME_TO_WAKE) for (subject, due_at), (length, _) in lengths.items() if length]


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
