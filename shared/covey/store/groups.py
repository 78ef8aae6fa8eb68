"""Groups: ordered members, of which only a window is queued or running at a time."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import Integer, bindparam, select

from covey.store import waits
from covey.store.database import Record
from covey.store.moves import enqueue
from covey.store.sql import Query, among, insert_into, update_by_key, word
from covey.store.state import HELD, RunState
from covey.store.tables import groups, runs
from covey.store.transaction import Transaction, locking
from covey.types import WaitKind


class _Change(NamedTuple):
    group_id: str
    finished: int
    active: int


_INSERT = insert_into(groups)
_LOCK = Query(select(groups).where(among(groups.c.id, "ids")).order_by(groups.c.id).with_for_update())
_COUNT = update_by_key(groups, ["finished", "active"])
_ROUND = update_by_key(groups, ["round"])
_NEXT_HELD = locking(
    runs.c.group_id == bindparam("group"), runs.c.status == word(HELD), limit=bindparam("count", type_=Integer)
)


async def find(tx: Transaction, group_id: str) -> Record | None:
    return next(iter(await tx.fetch(_LOCK, ids=[group_id])), None)


def create(tx: Transaction, group_id: str, parent: RunState, total: int, width: int) -> None:
    """The caller creates the members, held. The first window is released when the transaction completes."""
    counts = {"total": total, "finished": 0, "width": width, "active": 0, "round": parent.retries}
    tx.insert(_INSERT, {"id": group_id, "parent_id": parent.id, **counts})
    tx.defer(_apply, _Change(group_id, 0, 0))


def reopen(tx: Transaction, group_id: str, parent: RunState, revived: int) -> None:
    tx.update(_ROUND, {"key_id": group_id, "round": parent.retries})
    tx.defer(_apply, _Change(group_id, -revived, 0))


def member_finished(tx: Transaction, group_id: str, *, had_place: bool) -> None:
    tx.defer(_apply, _Change(group_id, 1, -had_place))


async def _apply(tx: Transaction, changes: list[_Change]) -> None:
    """One summed update per group: count, fill the window, and wake the parent after the last member."""
    finished: Counter[str] = Counter()
    active: Counter[str] = Counter()
    for change in changes:
        finished[change.group_id] += change.finished
        active[change.group_id] += change.active
    for group in await tx.fetch(_LOCK, ids=list(finished)):
        done, busy = group["finished"] + finished[group["id"]], group["active"] + active[group["id"]]
        if free := min(group["width"] - busy, group["total"] - done - busy):
            for member in await tx.lock_matching(_NEXT_HELD, group=group["id"], count=free):
                enqueue(tx, member)
                busy += 1
        tx.update(_COUNT, {"key_id": group["id"], "finished": done, "active": busy})
        if done == group["total"]:
            parent = await tx.existing(group["parent_id"])
            for wait in await waits.open_of(tx, parent):
                if (wait["kind"], wait["subject"]) == (WaitKind.CHILDREN, group["id"]):
                    waits.resolve(tx, parent, wait)
