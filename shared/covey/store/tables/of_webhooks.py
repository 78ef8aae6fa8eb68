"""The outbox."""

from sqlalchemy import Double, Index, Text

from covey.store.tables.base import KEY, Row, column, partial


class DeliveryRow(Row, table=True):
    """One event for one receiver."""

    __tablename__ = "deliveries"
    __table_args__ = (
        Index("deliveries_by_tenant", "tenant", "id"),
        Index("deliveries_by_age", "created_at"),
        partial("deliveries_due", "webhook", "due_at", where="due_at IS NOT NULL"),
    )

    id: str = column(KEY, key=True)
    webhook: str = column(KEY)
    tenant: str = column(KEY)
    user_id: str | None = column(KEY)
    type: str = column(KEY)
    data: str = column(Text)
    created_at: float = column(Double)
    status: str = column(KEY)
    due_at: float | None = column(Double)
    # Counts claims, and so fences a worker that has lost its own.
    claims: int
    failures: int
    attempts: str = column(Text)


class NoticeRow(Row, table=True):
    """An event that is not to be raised again before a time."""

    __tablename__ = "notices"
    __table_args__ = (Index("notices_by_end", "until"),)

    key: str = column(KEY, key=True)
    until: float = column(Double)
