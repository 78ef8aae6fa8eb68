"""What makes model calls cheaper: providers' batch APIs, and their prompt caches."""

from sqlalchemy import BigInteger, Double, Index, Text

from covey.store.tables.base import KEY, Row, column, partial


class BatchedCallRow(Row, table=True):
    """From when a run asks until it has taken the result. Its run's lock guards the result."""

    __tablename__ = "batched_calls"
    __table_args__ = (
        partial("batched_calls_unsent", "lane", "id", where="job_id IS NULL AND result IS NULL", only_by="lane"),
        partial("batched_calls_answered", "run_id", where="result IS NOT NULL"),
        Index("batched_calls_by_job", "job_id", "id"),
    )

    id: str = column(KEY, key=True)
    # Its row in the ledger, and what that reserved.
    run_id: str = column(KEY)
    epoch: int
    number: int
    bound: int = column(BigInteger)
    budgets: str = column(Text)
    # Calls of one lane may share a provider's batch.
    lane: str = column(KEY)
    model: str = column(KEY)
    client: str = column(Text)
    size: int
    created_at: float = column(Double)
    give_up_at: float | None = column(Double)
    # After a provider has refused a batch with it: when to try again, and among how many at most.
    not_before: float = column(Double)
    most: int
    job_id: str | None = column(KEY)
    result: str | None = column(Text)
    body: str = column(Text)


class ProviderBatchRow(Row, table=True):
    """Stored before the provider hears of it, and kept a while after it ends, so that it is taken for no other."""

    __tablename__ = "provider_batches"
    __table_args__ = (Index("provider_batches_due", "due_at", "created_at"),)

    id: str = column(KEY, key=True)
    model: str = column(KEY)
    client: str = column(Text)
    count: int
    created_at: float = column(Double)
    # The provider's id and the library's handle. None while it is being submitted, or if the answer was lost.
    provider_id: str | None = column(KEY)
    handle: str | None = column(Text)
    lost_at: float | None = column(Double)
    cancelled: bool
    # The worker that is busy with it, when one should next look at it, and when the provider should next be asked.
    owner: str | None = column(KEY)
    due_at: float | None = column(Double)
    poll_at: float = column(Double)


class WarmPrefixRow(Row, table=True):
    """The beginning of a prompt that many runs share, and when a provider's cache should hold it."""

    __tablename__ = "warm_prefixes"

    key: str = column(KEY, key=True)
    warm_at: float = column(Double)
    cold_at: float = column(Double)
