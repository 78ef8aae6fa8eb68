"""Making, changing and reading sessions."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json
from sqlalchemy import bindparam, select

from covey.errors import not_found
from covey.ids import may_be_id, new_id
from covey.store.database import Duplicate, Record
from covey.store.reads import Listing
from covey.store.sessions.line import LINES, SESSIONS, SessionState
from covey.store.sessions.turns import Turn
from covey.store.sql import Query, insert_into
from covey.store.store import Store
from covey.store.submissions import Idempotency
from covey.store.tables import inherited_turns, sessions
from covey.store.transaction import Transaction
from covey.text import dump
from covey.types import Page
from covey.types.sessions import Session

_mine = select(sessions).where(sessions.c.tenant == bindparam("tenant"))
_BY_ID = Query(_mine.where(sessions.c.id == bindparam("id")))
_BY_KEY = Query(_mine.where(sessions.c.idempotency_key == bindparam("key")))
_LISTING = Listing(sessions.c.id, descending=True)
_INHERIT = insert_into(inherited_turns)


def new_session(tx: Transaction, tenant: str, user: str | None, source: str, fields: dict[str, Any]) -> SessionState:
    session = SESSIONS.add(tx, SessionState(new_id("session"), tenant, user, source, None, "{}", tx.now, tx.now))
    _assign(session, fields)
    return session


def _assign(session: SessionState, fields: dict[str, Any]) -> None:
    settings = from_json(session.settings) | fields
    session.project, session.pinned = settings.pop("project", session.project), settings.pop("pinned", session.pinned)
    session.settings = dump(settings)


async def create_session(
    store: Store,
    owner: tuple[str, str | None],
    source: str,
    fields: dict[str, Any],
    inherited: Sequence[Turn],
    idempotency: Idempotency | None,
) -> str:
    """`owner` is a tenant and a user."""

    async def apply(tx: Transaction) -> str:
        session = new_session(tx, *owner, source, fields)
        session.turns = len(inherited)
        if idempotency:
            session.idempotency_key, session.request_digest = idempotency.key, idempotency.request_digest
        for position, turn in enumerate(inherited):
            tx.insert(
                _INHERIT,
                {"session_id": session.id, "position": position, "turn": dump(turn._replace(position=position))},
            )
        return session.id

    try:
        return await store.write(apply)
    except Duplicate:
        if idempotency is None:
            raise
        [earlier] = await store.fetch(_BY_KEY, tenant=owner[0], key=idempotency.key)
        idempotency.require_same(earlier["request_digest"])
        return str(earlier["id"])


async def change_session(store: Store, tenant: str, session_id: str, fields: dict[str, Any]) -> None:
    async def apply(tx: Transaction) -> None:
        session = await SESSIONS.lock_one(tx, session_id)
        if session is None or session.tenant != tenant:
            raise not_found("session", session_id)
        _assign(session, fields)

    await store.write(apply)


async def get_session(store: Store, tenant: str, session_id: str) -> Session:
    rows = await store.fetch(_BY_ID, tenant=tenant, id=session_id) if may_be_id(session_id) else ()
    for session in await _present(store, rows):
        return session
    raise not_found("session", session_id)


async def list_sessions(store: Store, tenant: str, limit: int, cursor: str | None, **equal: Any) -> Page[Session]:
    """Newest first."""
    rows = await _LISTING.read(store, limit + 1, cursor, tenant=tenant, **equal)
    return Page.of(await _present(store, rows), limit)


async def _present(store: Store, rows: Sequence[Record]) -> list[Session]:
    lines = await store.fetch(LINES, ids=[row["id"] for row in rows]) if rows else []
    active = {row["session_id"]: row["id"] for row in reversed(lines)}
    return [
        Session.model_validate(
            {**dict(row), **from_json(row["settings"]), "user": row["user_id"], "active_run_id": active.get(row["id"])}
        )
        for row in rows
    ]
