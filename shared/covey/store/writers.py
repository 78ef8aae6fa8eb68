"""Each writer's count of its own commits."""

from sqlalchemy import bindparam, delete

from covey.store.sql import DatabaseTime, Query
from covey.store.tables import table_of
from covey.store.tables.of_writers import WriterRow

_writers = table_of(WriterRow)

COUNT = Query(
    lambda insert: (
        insert(_writers)
        .values(id=bindparam("writer"), commits=bindparam("more"), at=DatabaseTime())
        .on_conflict_do_update(
            index_elements=["id"], set_={"commits": _writers.c.commits + bindparam("more"), "at": DatabaseTime()}
        )
        .returning(_writers.c.commits)
    )
)
FORGET = Query(delete(_writers).where(_writers.c.at < DatabaseTime() - 7 * 86400.0))
