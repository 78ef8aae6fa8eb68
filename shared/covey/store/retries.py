"""Retries many runs at once, as after an outage."""

import asyncio
from collections.abc import Callable

from pydantic_core import from_json
from sqlalchemy import bindparam, select

from covey.errors import ApiError
from covey.moments import seconds_of
from covey.store.database import Record
from covey.store.endings import retry_run
from covey.store.sql import Query
from covey.store.store import Store
from covey.store.tables import runs
from covey.types import RunError, RunStatus
from covey.types.retries import Retries, RetryRequest, Skipped

PAGE = 1000

_UNANSWERED = Query(
    select(*runs.c["id", "session_id", "status", "error", "agent", "user_id"])
    .where(runs.c.error.is_not(None), runs.c.parent_id.is_(None), runs.c.batch_id.is_(None))
    .where(runs.c.tenant == bindparam("tenant"), runs.c.id > bindparam("cursor"))
    .where(runs.c.finished_at >= bindparam("since"), runs.c.finished_at < bindparam("until"))
    .order_by(runs.c.id)
    .limit(PAGE)
)


async def retry_matching(store: Store, tenant: str, asked: RetryRequest, on_job: Callable[[str], None]) -> Retries:
    """One page, oldest first. Paging by id meets each run once, even if it fails again at once."""
    period = {"since": seconds_of(asked.since), "until": seconds_of(asked.until) if asked.until else 1e12}
    rows = await store.fetch(_UNANSWERED, tenant=tenant, cursor=asked.cursor or "", **period)
    result = Retries(retried=[], skipped=[], next_cursor=rows[-1]["id"] if len(rows) == PAGE else None)

    async def retry(row: Record) -> None:
        try:
            if not asked.dry_run:
                on_job(row["session_id"] or row["id"])
                await retry_run(store, tenant, row["id"])
            result.retried.append(row["id"])
        except ApiError as refusal:
            result.skipped.append(Skipped(run_id=row["id"], reason=RunError(code=refusal.code, message=refusal.detail)))

    await asyncio.gather(*(retry(row) for row in rows if _matches(row, asked)))
    return result


def _matches(row: Record, asked: RetryRequest) -> bool:
    if asked.agent not in (None, row["agent"]) or asked.user not in (None, row["user_id"]):
        return False
    if asked.error_codes:
        return from_json(row["error"])["code"] in asked.error_codes
    return bool(row["status"] != RunStatus.CANCELLED)
