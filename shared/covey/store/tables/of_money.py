"""What was spent, and what may be."""

from sqlalchemy import BigInteger, Double, Index, Text
from sqlmodel import Field

from covey.store.tables.base import KEY, Row, column, partial


class LedgerRow(Row, table=True):
    __tablename__ = "ledger"
    __table_args__ = (
        Index("ledger_by_time", "tenant", "at"),
        partial("ledger_by_schedule", "schedule_id", "at", where="schedule_id IS NOT NULL"),
        partial("ledger_reserved", "run_id", where="status = 'open' AND budgets IS NOT NULL"),
    )

    run_id: str = column(KEY, key=True)
    epoch: int = Field(primary_key=True)
    number: int = Field(primary_key=True)
    tenant: str = column(KEY)
    user_id: str | None = column(KEY)
    agent: str = column(KEY)
    model: str | None = column(KEY)
    batch_id: str | None = column(KEY)
    schedule_id: str | None = column(KEY)
    at: float = column(Double)
    status: str = column(KEY)
    cost: int | None = column(BigInteger)
    # With `cost`, these add up to the list price.
    saved_by_batching: int = column(BigInteger)
    saved_by_caching: int = column(BigInteger)
    # What was reserved for the call, and in which budgets.
    bound: int = column(BigInteger)
    budgets: str | None = column(Text)
    input_tokens: int = column(BigInteger)
    output_tokens: int = column(BigInteger)
    cache_read_tokens: int = column(BigInteger)
    cache_write_tokens: int = column(BigInteger)


class BudgetRow(Row, table=True):
    __tablename__ = "budgets"
    __table_args__ = (
        partial("budgets_contended", "id", where="contended IS TRUE"),
        partial("budgets_of_periods", "tenant", "ends_at", where="ends_at IS NOT NULL"),
        partial("budgets_by_end", "ends_at", where="ends_at IS NOT NULL"),
        partial("budgets_awaited", "needed", where="needed IS NOT NULL AND ends_at IS NOT NULL"),
    )

    id: str = column(KEY, key=True)
    tenant: str = column(KEY)
    # None while a period's cap is the one in `covey.toml`.
    cap: int | None = column(BigInteger)
    used: int = column(BigInteger)
    # Runs may be waiting that it has room for.
    contended: bool
    # The least room that a waiting run needed when the budget was last found not to be contended.
    needed: int | None = column(BigInteger)
    # How often `used` has been corrected from the ledger.
    audits: int
    # These four are None for the budget of a run tree, a batch or a schedule.
    name: str | None = column(KEY)
    user_id: str | None = column(KEY)
    starts_at: float | None = column(Double)
    ends_at: float | None = column(Double)
