"""Runs, and what they are made of."""

from sqlalchemy import BigInteger, CheckConstraint, Double, Index, LargeBinary, Text
from sqlmodel import Field

from covey.store.tables.base import KEY, Row, column, partial


class RunRow(Row, table=True):
    __tablename__ = "runs"
    __table_args__ = (
        CheckConstraint(
            "(status = 'running') = (owner IS NOT NULL) AND (status = 'queued') = (queued_at IS NOT NULL)",
            name="runs_state",
        ),
        Index("runs_by_tenant", "tenant", "id"),
        partial("runs_by_key", "tenant", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
        partial("runs_by_user", "tenant", "user_id", "id", where="user_id IS NOT NULL"),
        partial(
            "runs_unanswered", "tenant", "id", where="error IS NOT NULL AND parent_id IS NULL AND batch_id IS NULL"
        ),
        partial("runs_published", "queue", "lane", "published_at", where="published_at IS NOT NULL"),
        partial(
            "runs_held_back",
            *("queue", "tenant", "priority", "queued_at", "id"),
            where="queued_at IS NOT NULL AND published_at IS NULL",
        ),
        partial("runs_running", "owner", where="owner IS NOT NULL"),
        partial("runs_due", "deadline", where="deadline IS NOT NULL AND finished_at IS NULL"),
        partial("runs_by_parent", "parent_id", "id", where="parent_id IS NOT NULL"),
        partial("runs_by_path", "path", where="parent_id IS NOT NULL"),
        partial("runs_held", "group_id", "id", where="status = 'held'"),
        partial("runs_by_row", "batch_id", "batch_row", where="batch_id IS NOT NULL"),
        partial("runs_in_window", "batch_id", where="batch_id IS NOT NULL AND finished_at IS NULL"),
        partial("runs_by_session", "session_id", "session_position", where="session_id IS NOT NULL"),
        partial(
            "runs_in_line",
            "session_id",
            "session_position",
            where="session_position IS NOT NULL AND finished_at IS NULL",
        ),
        partial("runs_by_schedule", "schedule_id", "id", where="schedule_id IS NOT NULL"),
        partial("runs_fired", "schedule_id", where="schedule_id IS NOT NULL AND finished_at IS NULL"),
        partial(
            "runs_by_age",
            "tenant",
            "finished_at",
            where="finished_at IS NOT NULL AND parent_id IS NULL AND session_id IS NULL AND batch_id IS NULL",
        ),
    )

    id: str = column(KEY, key=True)
    tenant: str = column(KEY)
    user_id: str | None = column(KEY)
    agent: str = column(KEY)
    definition: str = column(KEY)
    input: str = column(Text)
    # The ids of its attachments, separated by spaces.
    files: str | None = column(Text)
    meta: str = column(Text)
    # The span that made it, as a W3C traceparent.
    trace: str | None = column(Text)
    stream: bool
    queue: str = column(KEY)
    priority: str = column(KEY)
    timeout: float | None = column(Double)
    # When an economy run should have ended.
    finish_by: float | None = column(Double)
    budget: int | None = column(BigInteger)
    # The ids of its own budget and its ancestors', separated by spaces.
    budgets: str | None = column(Text)
    idempotency_key: str | None = column(KEY)
    request_digest: str | None = column(Text)
    created_at: float = column(Double)

    # The ids from the root down to this run, joined by slashes.
    path: str = column(KEY)
    parent_id: str | None = column(KEY)
    group_id: str | None = column(KEY)
    # A fork's history is its parent's, up to but not including this turn.
    fork_turn: int | None
    # Subagents have these too,
    batch_id: str | None = column(KEY)
    batch_row: int | None
    session_id: str | None = column(KEY)
    schedule_id: str | None = column(KEY)
    # but not these.
    session_position: int | None
    scheduled_at: float | None = column(Double)

    status: str = column(KEY)
    epoch: int
    owner: str | None = column(KEY)
    seq: int
    queued_at: float | None = column(Double)
    # Set while the broker should have a message for it, which outlasts a cancel. A queued run without is held back.
    published_at: float | None = column(Double)
    # The priority of that message.
    lane: str | None = column(KEY)
    started_at: float | None = column(Double)
    finished_at: float | None = column(Double)
    deadline: float | None = column(Double)
    # What is left of its timeout, while the clock is stopped.
    time_left: float | None = column(Double)
    crashes: int
    retries: int
    open_waits: int
    children: int
    # On a root only: the runs of its whole tree, itself left out.
    tree_size: int
    output: str | None = column(Text)
    error: str | None = column(Text)

    # The sums of this run's own ledger rows.
    cost: int = column(BigInteger)
    model_calls: int
    open_calls: int
    unknown_costs: int
    input_tokens: int = column(BigInteger)
    output_tokens: int = column(BigInteger)
    cache_read_tokens: int = column(BigInteger)
    cache_write_tokens: int = column(BigInteger)


class JournalRow(Row, table=True):
    __tablename__ = "journal"

    run_id: str = column(KEY, key=True)
    seq: int = Field(primary_key=True)
    kind: str = column(Text)
    data: str = column(Text)
    at: float = column(Double)


class OutputRow(Row, table=True):
    """The whole of a tool output that was too large for the journal."""

    __tablename__ = "outputs"
    __table_args__ = (Index("outputs_by_run", "run_id"),)

    call_id: str = column(KEY, key=True)
    run_id: str = column(KEY)
    content: bytes = column(LargeBinary)


class GroupRow(Row, table=True):
    __tablename__ = "run_groups"
    __table_args__ = (
        Index("run_groups_by_parent", "parent_id"),
        CheckConstraint("finished <= total AND active BETWEEN 0 AND width", name="run_groups_counts"),
    )

    id: str = column(KEY, key=True)
    parent_id: str = column(KEY)
    total: int
    finished: int
    width: int
    active: int
    # The parent's count of retries when the members were last started.
    round: int


class WaitRow(Row, table=True):
    __tablename__ = "waits"
    __table_args__ = (
        Index("waits_by_run", "run_id"),
        partial("waits_by_path", "path", where="outcome IS NULL", only_by="path"),
        partial("waits_by_subject", "subject", "due_at", where="outcome IS NULL", only_by="subject"),
        partial("waits_by_amount", "subject", "kind", "amount", where="outcome IS NULL AND amount >= 0"),
        partial("waits_on_people", "tenant", "id", where="outcome IS NULL AND detail IS NOT NULL", only_by="tenant"),
        partial("waits_on_budgets", "subject", "id", where="outcome IS NULL AND amount IS NOT NULL"),
        partial("waits_on_limits", "tenant", where="outcome IS NULL AND kind = 'rate_limit'"),
        partial("waits_due", "due_at", where="outcome IS NULL AND due_at IS NOT NULL"),
    )

    id: str = column(KEY, key=True)
    run_id: str = column(KEY)
    path: str = column(KEY)
    tenant: str = column(KEY)
    user_id: str | None = column(KEY)
    kind: str = column(KEY)
    subject: str = column(KEY)
    # What a person needs to know to resolve it. Only waits on a person have this.
    detail: str | None = column(Text)
    due_at: float | None = column(Double)
    # The room that it needs in a budget.
    amount: int | None = column(BigInteger)
    outcome: str | None = column(KEY)
    created_at: float = column(Double)


class WorkerRow(Row, table=True):
    __tablename__ = "workers"

    id: str = column(KEY, key=True)
    name: str = column(Text)
    queues: str = column(Text)
    concurrency: int
    started_at: float = column(Double)
    expires_at: float = column(Double)
