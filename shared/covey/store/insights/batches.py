"""Why a batch's rows failed, and pages of the rows that are in some state."""

from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

from pydantic_core import from_json
from sqlalchemy import ColumnElement, Integer, Text, bindparam, exists, func, literal_column, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from covey.store.batches.results import Outcome, read_outcomes
from covey.store.batches.state import BatchState
from covey.store.sql import Query, word
from covey.store.store import Store
from covey.store.tables import batch_rows, runs
from covey.types import RunStatus
from covey.types.insights import Cause, RowGroup


class _Code(FunctionElement[str]):
    """Of an error's JSON."""

    inherit_cache = True
    type = Text()


@compiles(_Code, "postgresql")
def _code_postgresql(element: _Code, compiler: Any, **kw: Any) -> str:
    return f"split_part({compiler.process(element.clauses, **kw)}, '\"', 4)"  # As `json`, a NUL in it would be refused.


@compiles(_Code, "sqlite")
def _code_sqlite(element: _Code, compiler: Any, **kw: Any) -> str:
    return f"json_extract({compiler.process(element.clauses, **kw)}, '$.code')"


_code = _Code(runs.c.error).label("code")
_latest_try = exists().where(
    batch_rows.c.batch_id == runs.c.batch_id,
    batch_rows.c.position == runs.c.batch_row,
    batch_rows.c.run_id == runs.c.id,
    batch_rows.c.to_do.is_(None),
)
_of_batch = (runs.c.batch_id == bindparam("batch"), runs.c.batch_id.is_not(None), _latest_try)
_GROUPS: dict[RowGroup, ColumnElement[bool]] = {
    RowGroup.ACTIVE: runs.c.finished_at.is_(None),
    RowGroup.SUCCEEDED: runs.c.status == word(RunStatus.SUCCEEDED),
    RowGroup.FAILED: runs.c.error.is_not(None),
}
_CAUSES = Query(
    select(_code, func.count().label("rows"), func.min(runs.c.error).label("example"))
    .where(*_of_batch, _GROUPS[RowGroup.FAILED])
    .group_by(_code)
    .order_by(func.count().desc(), _code)
)


@cache
def _positions(group: RowGroup, of_code: bool) -> Query:
    # The window's index is not in order of rows, and a planner that could use that order would walk the whole batch.
    position = runs.c.batch_row + literal_column("0") if group is RowGroup.ACTIVE else runs.c.batch_row
    return Query(
        select(position)
        .where(*_of_batch, _GROUPS[group], position >= bindparam("start"), *[_code == bindparam("code")] * of_code)
        .order_by(position)
        .limit(bindparam("limit", type_=Integer))
    )


async def read_causes(store: Store, batch_id: str) -> list[Cause]:
    """The most common first."""
    rows = await store.fetch(_CAUSES, batch=batch_id)
    return [Cause(code=code, rows=count, message=from_json(example)["message"]) for code, count, example in rows]


async def read_rows(
    store: Store, batch: BatchState, group: RowGroup | None, code: str | None, start: int, limit: int
) -> list[Outcome]:
    positions = list(range(start, min(start + limit, batch.total)))
    if group:
        query = _positions(group, code is not None)
        positions = [row[0] for row in await store.fetch(query, batch=batch.id, code=code, start=start, limit=limit)]
    outcomes = []
    for _, adjacent in groupby(enumerate(positions), lambda pair: pair[1] - pair[0]):
        span = [position for _, position in adjacent]
        async for page in read_outcomes(store, replace(batch, total=span[-1] + 1), span[0]):
            outcomes += page
    return outcomes
