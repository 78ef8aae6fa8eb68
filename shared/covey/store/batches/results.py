"""A batch's rows with their outcomes, a page at a time."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from pydantic_core import from_json
from sqlalchemy import bindparam, func, select

from covey.store.batches.state import BatchState, Phase
from covey.store.sql import Query
from covey.store.state import public_status
from covey.store.store import Store
from covey.store.tables import batch_rows, runs
from covey.types import RunStatus

_PAGE = 500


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


_tries = runs.alias("tries")
_of_row = (_tries.c.batch_id == batch_rows.c.batch_id, _tries.c.batch_row == batch_rows.c.position)
_RANGE = Query(
    select(
        *batch_rows.c["position", "label", "cells", "run_id", "to_do"],
        *runs.c["status", "output", "error"],
        *(select(func.sum(_tries.c[name])).where(*_of_row).scalar_subquery() for name in ("cost", "unknown_costs")),
    )
    .outerjoin_from(batch_rows, runs, runs.c.id == batch_rows.c.run_id)
    .where(batch_rows.c.batch_id == bindparam("batch"))
    .where(batch_rows.c.position >= bindparam("start"), batch_rows.c.position < bindparam("stop"))
    .order_by(batch_rows.c.position)
)


async def read_outcomes(store: Store, batch: BatchState, start: int = 0) -> AsyncIterator[list[Outcome]]:
    not_started = RunStatus.CANCELLED if batch.phase == Phase.CANCELLED else RunStatus.QUEUED
    for first in range(start, batch.total, _PAGE):
        page = []
        for row in await store.fetch(_RANGE, batch=batch.id, start=first, stop=min(batch.total, first + _PAGE)):
            position, label, cells, run_id, to_do, status, output, error, cost, unknown = row
            ending = (not_started, None, None)
            if not to_do:
                ending = (
                    public_status(status or RunStatus.CANCELLED),
                    output and from_json(output),
                    error and from_json(error),
                )
            page.append(
                Outcome(
                    position, label or str(position), from_json(cells), run_id, *ending, int(cost or 0), not unknown
                )
            )
        yield page
