"""The schema. Times are seconds since the epoch, money is nano-dollars, and JSON is text."""

from typing import Any

from sqlalchemy import BigInteger, CheckConstraint, Double, Index, LargeBinary, Table, Text, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

# Byte order, so that ids sort by time and a path's descendants are one range of an index.
KEY = Text().with_variant(Text(collation="C"), "postgresql")


def _column(sql_type: Any, *, key: bool = False) -> Any:
    return Field(sa_type=sql_type, primary_key=key)


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, postgresql_where=text(where), sqlite_where=text(where))


class Row(SQLModel, registry=registry()):
    """Has its own metadata, apart from any SQLModel tables that users' tools declare."""


class DefinitionRow(Row, table=True):
    __tablename__ = "definitions"

    digest: str = _column(KEY, key=True)
    body: str = _column(Text)


class RunRow(Row, table=True):
    __tablename__ = "runs"
    __table_args__ = (
        CheckConstraint(
            "(status = 'running') = (owner IS NOT NULL) AND (status = 'queued') = (queued_at IS NOT NULL)",
            name="runs_state",
        ),
        Index("runs_by_tenant", "tenant", "id"),
        _partial("runs_by_key", "tenant", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
        _partial("runs_queued", "queue", "priority", "queued_at", where="queued_at IS NOT NULL"),
        _partial("runs_running", "owner", where="owner IS NOT NULL"),
        _partial("runs_due", "deadline", where="deadline IS NOT NULL AND finished_at IS NULL"),
        _partial("runs_by_parent", "parent_id", "id", where="parent_id IS NOT NULL"),
        _partial("runs_by_path", "path", where="parent_id IS NOT NULL"),
        _partial("runs_held", "group_id", "id", where="status = 'held'"),
    )

    id: str = _column(KEY, key=True)
    tenant: str = _column(KEY)
    user_id: str | None = _column(KEY)
    agent: str = _column(KEY)
    definition: str = _column(KEY)
    input: str = _column(Text)
    meta: str = _column(Text)
    stream: bool
    queue: str = _column(KEY)
    priority: str = _column(KEY)
    timeout: float | None = _column(Double)
    budget: int | None = _column(BigInteger)
    # The ids of its own budget and its ancestors', separated by spaces.
    budgets: str | None = _column(Text)
    idempotency_key: str | None = _column(KEY)
    request_digest: str | None = _column(Text)
    created_at: float = _column(Double)

    # The ids from the root down to this run, joined by slashes.
    path: str = _column(KEY)
    parent_id: str | None = _column(KEY)
    group_id: str | None = _column(KEY)
    # A fork's history is its parent's, up to but not including this turn.
    fork_turn: int | None

    status: str = _column(KEY)
    epoch: int
    owner: str | None = _column(KEY)
    seq: int
    queued_at: float | None = _column(Double)
    started_at: float | None = _column(Double)
    finished_at: float | None = _column(Double)
    deadline: float | None = _column(Double)
    crashes: int
    retries: int
    open_waits: int
    children: int
    # On a root only: the runs of its whole tree, itself left out.
    tree_size: int
    output: str | None = _column(Text)
    error: str | None = _column(Text)

    # The sums of this run's own ledger rows.
    cost: int = _column(BigInteger)
    model_calls: int
    open_calls: int
    unknown_costs: int
    input_tokens: int = _column(BigInteger)
    output_tokens: int = _column(BigInteger)
    cache_read_tokens: int = _column(BigInteger)
    cache_write_tokens: int = _column(BigInteger)


class JournalRow(Row, table=True):
    __tablename__ = "journal"

    run_id: str = _column(KEY, key=True)
    seq: int = Field(primary_key=True)
    kind: str = _column(Text)
    data: str = _column(Text)
    at: float = _column(Double)


class OutputRow(Row, table=True):
    """The whole of a tool output that was too large for the journal."""

    __tablename__ = "outputs"

    call_id: str = _column(KEY, key=True)
    run_id: str = _column(KEY)
    content: bytes = _column(LargeBinary)


class LedgerRow(Row, table=True):
    __tablename__ = "ledger"
    __table_args__ = (
        Index("ledger_by_time", "tenant", "at"),
        _partial("ledger_reserved", "run_id", where="status = 'open' AND budgets IS NOT NULL"),
    )

    run_id: str = _column(KEY, key=True)
    epoch: int = Field(primary_key=True)
    number: int = Field(primary_key=True)
    path: str = _column(KEY)
    tenant: str = _column(KEY)
    user_id: str | None = _column(KEY)
    agent: str = _column(KEY)
    model: str | None = _column(KEY)
    at: float = _column(Double)
    day: str = _column(KEY)
    status: str = _column(KEY)
    cost: int | None = _column(BigInteger)
    # What was reserved for the call, and in which budgets.
    bound: int = _column(BigInteger)
    budgets: str | None = _column(Text)
    input_tokens: int = _column(BigInteger)
    output_tokens: int = _column(BigInteger)
    cache_read_tokens: int = _column(BigInteger)
    cache_write_tokens: int = _column(BigInteger)


class BudgetRow(Row, table=True):
    __tablename__ = "budgets"
    __table_args__ = (
        _partial("budgets_contended", "id", where="contended IS TRUE"),
        _partial("budgets_of_periods", "tenant", "ends_at", where="ends_at IS NOT NULL"),
    )

    id: str = _column(KEY, key=True)
    tenant: str = _column(KEY)
    # None while a period's cap is the one in `covey.toml`.
    cap: int | None = _column(BigInteger)
    used: int = _column(BigInteger)
    # Runs may be waiting that it has room for.
    contended: bool
    # How often `used` has been corrected from the ledger.
    audits: int
    # These four are None for a run tree's budget.
    name: str | None = _column(KEY)
    user_id: str | None = _column(KEY)
    starts_at: float | None = _column(Double)
    ends_at: float | None = _column(Double)


class GroupRow(Row, table=True):
    __tablename__ = "run_groups"
    __table_args__ = (CheckConstraint("finished <= total AND active BETWEEN 0 AND width", name="run_groups_counts"),)

    id: str = _column(KEY, key=True)
    parent_id: str = _column(KEY)
    total: int
    finished: int
    width: int
    active: int
    # The parent's count of retries when the members were last started.
    round: int


class WaitRow(Row, table=True):
    __tablename__ = "waits"
    __table_args__ = (
        _partial("waits_by_path", "path", where="outcome IS NULL"),
        _partial("waits_by_subject", "subject", where="outcome IS NULL"),
        _partial("waits_on_people", "tenant", "id", where="outcome IS NULL AND detail IS NOT NULL"),
        _partial("waits_on_budgets", "subject", "id", where="outcome IS NULL AND amount IS NOT NULL"),
        _partial("waits_due", "due_at", where="outcome IS NULL"),
    )

    id: str = _column(KEY, key=True)
    run_id: str = _column(KEY)
    path: str = _column(KEY)
    tenant: str = _column(KEY)
    user_id: str | None = _column(KEY)
    kind: str = _column(KEY)
    subject: str = _column(KEY)
    # What a person needs to know to resolve it. Only waits on a person have this.
    detail: str | None = _column(Text)
    due_at: float | None = _column(Double)
    # The room that it needs in a budget.
    amount: int | None = _column(BigInteger)
    outcome: str | None = _column(KEY)
    created_at: float = _column(Double)


class WorkerRow(Row, table=True):
    __tablename__ = "workers"

    id: str = _column(KEY, key=True)
    name: str = _column(Text)
    queues: str = _column(Text)
    concurrency: int
    started_at: float = _column(Double)
    expires_at: float = _column(Double)


class SecretRow(Row, table=True):
    """The vault."""

    __tablename__ = "secrets"
    __table_args__ = (_partial("secrets_due", "expires_at", where="expires_at IS NOT NULL"),)

    name: str = _column(KEY, key=True)
    sealed: bytes = _column(LargeBinary)
    expires_at: float | None = _column(Double)


class ConnectionRow(Row, table=True):
    """A user's standing with an MCP server. The tokens are in the vault."""

    __tablename__ = "connections"
    __table_args__ = (
        Index("connections_by_user", "tenant", "user_id"),
        _partial("connections_waking", "id", where="woken < generation"),
    )

    id: str = _column(KEY, key=True)
    tenant: str = _column(KEY)
    # Empty for no user.
    user_id: str = _column(KEY)
    server: str = _column(KEY)
    # Counts consents and logouts. A link or a wait belongs to one generation.
    generation: int
    # The waits of all generations before this one have been woken.
    woken: int
    connected_at: float | None = _column(Double)


class HealthRow(Row, table=True):
    """What a worker last saw of an MCP server, for one user."""

    __tablename__ = "server_health"
    __table_args__ = (_partial("server_health_asked", "server", where="taken < asked"),)

    tenant: str = _column(KEY, key=True)
    # Empty for no user.
    user_id: str = _column(KEY, key=True)
    server: str = _column(KEY, key=True)
    report: str | None = _column(Text)
    # Requests for a fresh look: how many were made, taken by a worker, and answered.
    asked: int
    taken: int
    answered: int


def _table(row: type[Row]) -> Table:
    return Row.metadata.tables[str(row.__tablename__)]


definitions = _table(DefinitionRow)
runs = _table(RunRow)
journal = _table(JournalRow)
outputs = _table(OutputRow)
ledger = _table(LedgerRow)
groups = _table(GroupRow)
waits = _table(WaitRow)
workers = _table(WorkerRow)
secrets = _table(SecretRow)
connections = _table(ConnectionRow)
health = _table(HealthRow)
budgets = _table(BudgetRow)
