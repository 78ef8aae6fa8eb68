"""Credentials and MCP servers."""

from sqlalchemy import Double, Index, LargeBinary, Text

from covey.store.tables.base import KEY, Row, column, partial


class SecretRow(Row, table=True):
    """The vault."""

    __tablename__ = "secrets"
    __table_args__ = (partial("secrets_due", "expires_at", where="expires_at IS NOT NULL"),)

    name: str = column(KEY, key=True)
    sealed: bytes = column(LargeBinary)
    expires_at: float | None = column(Double)


class ConnectionRow(Row, table=True):
    """The standing of one of a user's accounts with an MCP server. The tokens are in the vault."""

    __tablename__ = "connections"
    __table_args__ = (
        Index("connections_by_user", "tenant", "user_id"),
        Index("connections_by_family", "family"),
        partial("connections_waking", "id", where="woken < generation"),
    )

    id: str = column(KEY, key=True)
    # The id of the user's default account with this server.
    family: str = column(KEY)
    account: str = column(KEY)
    # Empty once the user has been deleted. The row stays, since a generation must never come again.
    tenant: str = column(KEY)
    # Empty for no user.
    user_id: str = column(KEY)
    server: str = column(KEY)
    # Counts consents and logouts. A link or a wait belongs to one generation.
    generation: int
    # The waits of all generations before this one have been woken.
    woken: int
    connected_at: float | None = column(Double)


class AuthorizationRow(Row, table=True):
    """A consent that is under way at Arcade, which tells nobody when it ends."""

    __tablename__ = "authorizations"
    __table_args__ = (Index("authorizations_due", "check_at"),)

    connection: str = column(KEY, key=True)
    generation: int
    # A JSON list of Arcade's ids for it, the latest first.
    flows: str = column(Text)
    # Counts the times that it was wanted.
    asks: int
    since: float = column(Double)
    check_at: float = column(Double)


class HealthRow(Row, table=True):
    """What a worker last saw of an MCP server, for one user."""

    __tablename__ = "server_health"
    __table_args__ = (partial("server_health_asked", "server", where="taken < asked"),)

    tenant: str = column(KEY, key=True)
    # Empty for no user.
    user_id: str = column(KEY, key=True)
    server: str = column(KEY, key=True)
    report: str | None = column(Text)
    # Requests for a fresh look: how many were made, taken by a worker, and answered.
    asked: int
    taken: int
    answered: int
