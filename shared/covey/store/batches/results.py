"""A batch's rows with their outcomes, a page at a time."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from pydantic_core import from_json
from sqlalchemy import bindparam, case, func, or_, select

from covey.store.batches.state import BatchState, Phase
from covey.store.sql import Query, word
from covey.store.state import public_status
from covey.store.store import Store
from covey.store.tables import batch_rows, runs
from covey.types import RunStatus

_PAGE_ROWS, _PAGE_BYTES = 1000, 4 * 2**20


class Outcome(NamedTuple):
    position: int
    id: str
    cells: list[str]
    run_id: str | None
    status: RunStatus
    output: Any
    error: dict[str, str] | None
    cost: int
    cost_complete: bool
    previous_output: Any


def _succeeded(table: Any) -> Any:
    return table.c.status == word(RunStatus.SUCCEEDED)


_tries = runs.alias("tries")
_of_row = (_tries.c.batch_id == batch_rows.c.batch_id, _tries.c.batch_row == batch_rows.c.position)
_last_answer = (
    select(_tries.c.output)
    .where(*_of_row, _tries.c.parent_id.is_(None), _succeeded(_tries))
    .order_by(_tries.c.created_at.desc())
    .limit(1)
    .scalar_subquery()
)
_RANGE = Query(
    select(
        *batch_rows.c["position", "label", "cells", "run_id", "to_do"],
        *runs.c["status", "output", "error"],
        *(select(func.sum(_tries.c[name])).where(*_of_row).scalar_subquery() for name in ("cost", "unknown_costs")),
        case(
            (or_(batch_rows.c.to_do.is_not(None), ~_succeeded(runs)) & batch_rows.c.run_id.is_not(None), _last_answer)
        ),
    )
    .outerjoin_from(batch_rows, runs, runs.c.id == batch_rows.c.run_id)
    .where(batch_rows.c.batch_id == bindparam("batch"))
    .where(batch_rows.c.position >= bindparam("start"), batch_rows.c.position < bindparam("stop"))
    .order_by(batch_rows.c.position)
)


async def read_outcomes(store: Store, batch: BatchState, start: int = 0) -> AsyncIterator[list[Outcome]]:
    not_started = RunStatus.CANCELLED if batch.phase == Phase.CANCELLED else RunStatus.QUEUED
    count = 10
    while start < batch.total:
        page, size, stop = [], 1, min(batch.total, start + count)
        for row in await store.fetch(_RANGE, batch=batch.id, start=start, stop=stop):
            position, label, cells, run_id, to_do, status, output, error, cost, unknown, previous = row
            size += len(cells) + len(output or "")
            ending = (not_started, None, None)
            if not to_do:
                ending = (
                    public_status(status or RunStatus.CANCELLED),
                    output and from_json(output),
                    error and from_json(error),
                )
            money = int(cost or 0), not unknown
            row_id = label or str(position)
            page.append(
                Outcome(position, row_id, from_json(cells), run_id, *ending, *money, from_json(previous or "null"))
            )
        yield page
        start, count = stop, max(1, min(_PAGE_ROWS, 4 * count, count * _PAGE_BYTES // size))
