"""The number of each writer's last commit, on PostgreSQL."""

from sqlalchemy import bindparam, delete
from sqlalchemy.dialects.postgresql import insert

from covey.store.sql import DatabaseTime, Query
from covey.store.tables import table_of
from covey.store.tables.of_writers import WriterRow

_writers = table_of(WriterRow)
_row = insert(_writers).values(id=bindparam("writer"), commits=bindparam("number"), at=DatabaseTime()).inline()
_NOTE = Query(
    _row.on_conflict_do_update(index_elements=["id"], set_={"commits": _row.excluded.commits, "at": _row.excluded.at})
)

PREPARE = f"PREPARE note_commit AS {_NOTE.compiled('postgresql')[0]}"
LAST = Query(
    _row.values(commits=0)
    .on_conflict_do_update(index_elements=["id"], set_={"at": DatabaseTime()})
    .returning(_writers.c.commits)
)
"""As a write, it waits for a transaction that the server still has open."""
FORGET = Query(delete(_writers).where(_writers.c.at < DatabaseTime() - 7 * 86400.0))


def begin(writer: str, number: int) -> str:
    """Two statements in one round trip, which allows no parameters. Both values are our own."""
    return f"BEGIN; EXECUTE note_commit('{writer}', {number})"
