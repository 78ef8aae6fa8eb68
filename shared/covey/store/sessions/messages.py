"""Sends a session its next message."""

from collections.abc import Callable

from sqlalchemy import bindparam

from covey.errors import ApiError, not_found
from covey.store import endings, submissions, waits
from covey.store.sessions.line import IN_LINE, LINES, SESSIONS, SessionState, move_up
from covey.store.sessions.turns import INTERRUPTED
from covey.store.state import Place, RunState
from covey.store.store import Store
from covey.store.submissions import Idempotency, NewRun
from covey.store.tables import runs
from covey.store.transaction import Transaction, locking
from covey.types import OnBusy

MAX_IN_LINE = 100

LINE = locking(runs.c.session_id == bindparam("session"), *IN_LINE)


async def send_message(
    store: Store,
    session_id: str,
    new: NewRun,
    on_busy: OnBusy,
    idempotency: Idempotency | None,
    on_id: Callable[[str], None],
) -> str:
    async def place(tx: Transaction) -> RunState:
        session = await SESSIONS.lock_one(tx, session_id)
        if session is None or session.tenant != new.tenant:
            raise not_found("session", session_id)
        line = sorted(await tx.lock_matching(LINE, session=session_id), key=lambda run: run.session_position or 0)
        revised = line[:1] if line and await waits.waits_on_person(tx, line[0]) else []
        stopped = line if on_busy is OnBusy.INTERRUPT else revised
        if on_busy is OnBusy.REJECT and len(line) > len(stopped):
            raise ApiError(409, "session_busy", f"The session is busy with {line[len(stopped)].id}.")
        if len(line) - len(stopped) >= MAX_IN_LINE:
            raise ApiError(429, "session_full", f"The session has {MAX_IN_LINE} unfinished runs, which is the limit.")
        run = join_line(tx, session, new, idempotency=idempotency)
        for earlier in stopped:
            await endings.cancel(tx, earlier, f"A newer message, {run.id}, took its place.", INTERRUPTED)
        return run

    lock = [row["id"] for row in await store.fetch(LINES, ids=[session_id])]
    return await submissions.submit(store, new, place, lock, idempotency, on_id)


def join_line(
    tx: Transaction,
    session: SessionState,
    new: NewRun,
    place: Place | None = None,
    idempotency: Idempotency | None = None,
) -> RunState:
    place = (place or Place())._replace(session_id=session.id, session_position=session.turns)
    session.turns += 1
    move_up(tx, session.id)
    return submissions.create(tx, new, place=place, idempotency=idempotency)
