"""The indexes of runs that only lists and reports need."""

from covey.store.tables import of_runs
from covey.store.tables.base import Row, partial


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
