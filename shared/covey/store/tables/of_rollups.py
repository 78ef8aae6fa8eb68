"""Running sums for reports."""

from sqlalchemy import BigInteger, Double, Index
from sqlmodel import Field

from covey.store.tables.base import KEY, Row, column


class MarkRow(Row, table=True):
    """How far the ledger, or the runs that have ended, are summed."""

    __tablename__ = "rollup_marks"

    name: str = column(KEY, key=True)
    until: float = column(Double)
    # It stays where it is until then, because a worker's clock is behind.
    held_until: float = column(Double)


class SpendRow(Row, table=True):
    """A sum of ledger rows. Its cut says how long its period is and which names it keeps. The others are empty."""

    __tablename__ = "rollup_spend"
    __table_args__ = {"sqlite_with_rowid": False}

    tenant: str = column(KEY, key=True)
    cut: str = column(KEY, key=True)
    start: int = column(BigInteger, key=True)
    user_id: str = column(KEY, key=True)
    agent: str = column(KEY, key=True)
    model: str = column(KEY, key=True)
    batch_id: str = column(KEY, key=True)
    schedule_id: str = column(KEY, key=True)
    model_calls: int = column(BigInteger)
    unknown_costs: int = column(BigInteger)
    cost: int = column(BigInteger)
    # Against budgets, a call of unknown cost counts with its reservation.
    counted: int = column(BigInteger)
    saved_by_batching: int = column(BigInteger)
    saved_by_caching: int = column(BigInteger)
    input_tokens: int = column(BigInteger)
    output_tokens: int = column(BigInteger)
    cache_read_tokens: int = column(BigInteger)
    cache_write_tokens: int = column(BigInteger)


class StragglerRow(Row, table=True):
    """A ledger row behind the mark that is in no sum yet, because its cost may still change."""

    __tablename__ = "rollup_stragglers"
    __table_args__ = (Index("rollup_stragglers_by_tenant", "tenant"),)

    run_id: str = column(KEY, key=True)
    epoch: int = Field(primary_key=True)
    number: int = Field(primary_key=True)
    tenant: str = column(KEY)


class EndingRow(Row, table=True):
    """How many runs ended in this way in the `step` seconds from `start`."""

    __tablename__ = "rollup_endings"

    tenant: str = column(KEY, key=True)
    step: int = Field(primary_key=True)
    start: int = column(BigInteger, key=True)
    status: str = column(KEY, key=True)
    runs: int = column(BigInteger)
