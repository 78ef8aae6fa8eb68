"""A session's unfinished runs stand in a line, and only the first is not held."""

from dataclasses import dataclass

from sqlalchemy import select

from covey.store.locks import Locker
from covey.store.moves import enqueue
from covey.store.sql import Query, among
from covey.store.state import HELD
from covey.store.tables import runs, sessions
from covey.store.transaction import Transaction


@dataclass
class SessionState:
    id: str
    tenant: str
    user_id: str | None
    source: str
    project: str | None
    settings: str
    created_at: float
    updated_at: float
    pinned: bool = False
    turns: int = 0
    idempotency_key: str | None = None
    request_digest: str | None = None


SESSIONS = Locker(sessions, SessionState)
IN_LINE = (runs.c.session_position.is_not(None), runs.c.finished_at.is_(None))
LINES = Query(
    select(runs.c.session_id, runs.c.id, runs.c.status)
    .where(among(runs.c.session_id, "ids"), *IN_LINE)
    .order_by(runs.c.session_id, runs.c.session_position)
)


def move_up(tx: Transaction, session_id: str) -> None:
    tx.defer(_release_first, session_id)


async def _release_first(tx: Transaction, ids: list[str]) -> None:
    locked = await SESSIONS.lock(tx, ids)
    for session_id in locked.keys() & ids:
        locked[session_id].updated_at = tx.now
    firsts = {row["session_id"]: row for row in reversed(await tx.fetch(LINES, ids=ids))}
    await tx.lock(held := [row["id"] for row in firsts.values() if row["status"] == HELD])
    for run_id in held:
        if (run := await tx.existing(run_id)).status == HELD:
            enqueue(tx, run)
