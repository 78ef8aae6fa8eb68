"""Who may call."""

from sqlalchemy import Double, Index, Text

from covey.store.tables.base import KEY, Row, column


class KeyRow(Row, table=True):
    __tablename__ = "api_keys"
    __table_args__ = (Index("api_keys_by_hash", "hash", unique=True),)

    id: str = column(KEY, key=True)
    hash: str = column(KEY)
    hint: str = column(Text)
    tenant: str = column(KEY)
    scope: str = column(KEY)
    name: str | None = column(Text)
    created_at: float = column(Double)
    last_used_at: float | None = column(Double)
    revoked_at: float | None = column(Double)
