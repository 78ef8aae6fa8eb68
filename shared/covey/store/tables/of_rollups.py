"""Running sums for reports, and the indexes that only people's questions need."""

from sqlalchemy import BigInteger, Double, Index
from sqlmodel import Field

from covey.store.tables import of_runs
from covey.store.tables.base import KEY, Row, column, partial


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


def _index_runs(name: str, *columns: str, where: str, only_by: str | None = None) -> None:
    runs = Row.metadata.tables[of_runs.RunRow.__tablename__]
    partial(name, *runs.c[*columns], where=where, only_by=only_by)


# Every state of a run that an index covers costs a write, so each covers as few as it can.
_index_runs("runs_by_end", "finished_at", where="finished_at IS NOT NULL")
# Of two indexes that look alike, SQLite takes the one made later, so the names matter. A test holds the plans.
_index_runs("runs_outside_batches", "tenant", "id", where="parent_id IS NULL AND batch_id IS NULL")
_index_runs("runs_by_agent", "tenant", "agent", "id", where="parent_id IS NULL")
_index_runs("runs_failed_rows", "batch_id", "batch_row", where="batch_id IS NOT NULL AND error IS NOT NULL")
# SQLite matches a condition to one of these terms, but not to `<> 'succeeded'`.
for _name, _statuses in (
    ("runs_under_way", ("held", "queued", "running", "waiting")),
    ("runs_unsuccessful", ("failed", "timed_out", "cancelled")),
):
    _where = " OR ".join(f"status = '{each}'" for each in _statuses)
    _index_runs(_name, "tenant", "status", "id", where=_where, only_by="tenant")
