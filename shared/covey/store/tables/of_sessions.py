"""Sessions."""

from sqlalchemy import Double, Index, Text
from sqlmodel import Field

from covey.store.tables.base import KEY, Row, column, partial


class SessionRow(Row, table=True):
    __tablename__ = "sessions"
    __table_args__ = (
        Index("sessions_by_tenant", "tenant", "id"),
        Index("sessions_by_age", "source", "tenant", "pinned", "updated_at"),
        partial("sessions_by_user", "tenant", "user_id", "id", where="user_id IS NOT NULL"),
        partial("sessions_by_key", "tenant", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
    )

    id: str = column(KEY, key=True)
    tenant: str = column(KEY)
    user_id: str | None = column(KEY)
    source: str = column(KEY)
    project: str | None = column(KEY)
    pinned: bool
    # What its runs take unless they say otherwise, and what else only callers read.
    settings: str = column(Text)
    turns: int
    created_at: float = column(Double)
    updated_at: float = column(Double)
    idempotency_key: str | None = column(KEY)
    request_digest: str | None = column(Text)


class InheritedTurnRow(Row, table=True):
    """A copy of a run that a session was forked after, so that the original can be deleted."""

    __tablename__ = "inherited_turns"

    session_id: str = column(KEY, key=True)
    position: int = Field(primary_key=True)
    turn: str = column(Text)
