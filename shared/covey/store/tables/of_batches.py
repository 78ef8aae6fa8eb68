"""Batches, their rows, and attachments."""

from sqlalchemy import BigInteger, CheckConstraint, Double, Index, LargeBinary, Text
from sqlmodel import Field

from covey.store.tables.base import KEY, Row, column, partial


class BatchRow(Row, table=True):
    __tablename__ = "batches"
    __table_args__ = (
        CheckConstraint(
            "active >= 0 AND active + succeeded + failed + timed_out + cancelled <= total", name="batches_counts"
        ),
        Index("batches_by_tenant", "tenant", "id"),
        partial("batches_by_key", "tenant", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
        partial("batches_by_content", "tenant", "fingerprint", where="fingerprint IS NOT NULL", unique=True),
        partial("batches_by_later", "tenant", "later_fingerprint", where="later_fingerprint IS NOT NULL"),
        partial("batches_by_age", "tenant", "finished_at", where="finished_at IS NOT NULL"),
        partial("batches_open", "id", where="finished_at IS NULL"),
    )

    id: str = column(KEY, key=True)
    tenant: str = column(KEY)
    user_id: str | None = column(KEY)
    name: str | None = column(Text)
    idempotency_key: str | None = column(KEY)
    request_digest: str | None = column(Text)
    # Of the rows and the request. The latest batch of each is the one to reattach to.
    fingerprint: str | None = column(KEY)
    # The same for the settings of its last fresh retry, and the rows' own part in both.
    later_fingerprint: str | None = column(KEY)
    content: str = column(KEY)
    # The cap that the last submission asked for, whatever has been set since.
    asked_cap: int | None = column(BigInteger)
    created_at: float = column(Double)

    # The digest under which `private_definitions` has the plan for rows that start from now on.
    plan: str = column(KEY)
    budget_id: str | None = column(KEY)
    phase: str = column(KEY)
    pause_code: str | None = column(Text)
    pause_message: str | None = column(Text)
    finished_at: float | None = column(Double)
    # All rows, and the first of them that are to be run.
    size: int
    total: int
    width: int
    # No row before this one is waiting to start.
    next_row: int
    active: int
    succeeded: int
    failed: int
    timed_out: int
    cancelled: int
    # Failures since the last success: all of them, and those with a cause that no row is to blame for.
    failures: int
    outages: int
    # Rows that have ended, each try counted, and the time that those took which succeeded.
    ended: int
    row_seconds: float = column(Double)
    # Two earlier values of `ended` and their times, from which the pace follows.
    old_mark: int
    old_mark_at: float = column(Double)
    new_mark: int
    new_mark_at: float = column(Double)

    # The sums over its runs that have ended.
    cost: int = column(BigInteger)
    model_calls: int = column(BigInteger)
    unknown_costs: int
    input_tokens: int = column(BigInteger)
    output_tokens: int = column(BigInteger)
    cache_read_tokens: int = column(BigInteger)
    cache_write_tokens: int = column(BigInteger)


class InputRow(Row, table=True):
    """A row of a batch. It gets a run when the window reaches it."""

    __tablename__ = "batch_rows"
    __table_args__ = (
        partial("batch_rows_by_label", "batch_id", "label", where="label IS NOT NULL", unique=True),
        partial("batch_rows_to_do", "batch_id", "position", where="to_do IS NOT NULL"),
        partial("batch_rows_to_redo", "batch_id", where="to_do IS NOT NULL AND run_id IS NOT NULL"),
    )

    batch_id: str = column(KEY, key=True)
    position: int = Field(primary_key=True)
    # The caller's id for it, and its number in the caller's file.
    label: str | None = column(KEY)
    number: int
    cells: str = column(Text)
    file_id: str | None = column(KEY)
    run_id: str | None = column(KEY)
    plan: str | None = column(KEY)
    to_do: str | None = column(KEY)


class FileRow(Row, table=True):
    __tablename__ = "files"
    __table_args__ = (
        Index("files_by_tenant", "tenant", "id"),
        partial("files_by_batch", "batch_id", where="batch_id IS NOT NULL"),
    )

    id: str = column(KEY, key=True)
    tenant: str = column(KEY)
    user_id: str | None = column(KEY)
    batch_id: str | None = column(KEY)
    name: str = column(Text)
    media_type: str = column(Text)
    size: int
    pages: int
    created_at: float = column(Double)
    content: bytes = column(LargeBinary)
