"""What people have to decide. A thousand rows that wait for one budget are one decision."""

from sqlalchemy import Integer, bindparam, case, func, select

from covey.store import topups, waits
from covey.store.batches.state import Phase
from covey.store.insights.trees import TASK, task_of
from covey.store.sql import Query, among, word
from covey.store.store import Store
from covey.store.tables import batches, budgets, runs, schedules
from covey.store.tables import waits as wait_rows
from covey.types import RunError, WaitKind
from covey.types.insights import Halt, Inbox, InboxItem

_shared = wait_rows.c.kind.in_([word(WaitKind.CONNECTION), word(WaitKind.BUDGET)])
_items = (
    select(func.min(wait_rows.c.id).label("first"), func.count().label("runs"))
    .where(wait_rows.c.tenant == bindparam("tenant"), waits.OPEN, waits.ON_PERSON)
    .group_by(case((_shared, wait_rows.c.subject), else_=wait_rows.c.id))
    .subquery()
)
_TOTAL = Query(select(func.count()).select_from(_items))
_page = (
    select(_items)
    .where(_items.c.first > bindparam("cursor"))
    .order_by(_items.c.first)
    .limit(bindparam("limit", type_=Integer))
    .subquery()
)
_PAGE = Query(
    select(wait_rows, _page.c.runs, runs.c.agent, runs.c.batch_id, TASK)
    .join_from(_page, wait_rows, wait_rows.c.id == _page.c.first)
    .join(runs, runs.c.id == wait_rows.c.run_id)
    .order_by(wait_rows.c.id)
)
_BUDGETS = Query(select(budgets).where(among(budgets.c.id, "ids")))
_HALTED_BATCHES = Query(
    select(*batches.c["id", "name", "pause_code", "pause_message"])
    .where(batches.c.tenant.concat(word("")) == bindparam("tenant"))  # So that the index of open ones is read.
    .where(batches.c.finished_at.is_(None), batches.c.phase == word(Phase.PAUSED), batches.c.pause_code.is_not(None))
    .order_by(batches.c.id)
    .limit(100)
)
_HALTED_SCHEDULES = Query(
    select(*schedules.c["id", "name", "pause_reason"])
    .where(schedules.c.tenant == bindparam("tenant"), schedules.c.paused, schedules.c.pause_reason.is_not(None))
    .order_by(schedules.c.name)
    .limit(100)
)


async def read_inbox(store: Store, tenant: str, declared: topups.Declared, limit: int, cursor: str | None) -> Inbox:
    """Oldest first. With a `limit` of 0, only how many there are."""
    [(count,)], halts = await store.fetch(_TOTAL, tenant=tenant), await _halts(store, tenant)
    rows = await store.fetch(_PAGE, tenant=tenant, cursor=cursor or "", limit=limit + 1) if count and limit else []
    ids = [row["subject"] for row in rows if row["kind"] == WaitKind.BUDGET]
    found = {row["id"]: topups.view(row, declared) for row in await store.fetch(_BUDGETS, ids=ids)} if ids else {}
    items = [
        InboxItem.model_validate(
            {**dict(row), **dict(waits.view(row)), "task": task_of(row), "budget": found.get(row["subject"])}
        )
        for row in rows
    ]
    next_cursor = items[limit - 1].id if len(items) > limit else None
    return Inbox(data=items[:limit], next_cursor=next_cursor, halts=halts, total=count + len(halts))


async def _halts(store: Store, tenant: str) -> list[Halt]:
    return [
        *(
            Halt(kind="batch", id=key, name=name, reason=RunError(code=code, message=message))
            for key, name, code, message in await store.fetch(_HALTED_BATCHES, tenant=tenant)
        ),
        *(
            Halt(kind="schedule", id=key, name=name, reason=RunError.model_validate_json(reason))
            for key, name, reason in await store.fetch(_HALTED_SCHEDULES, tenant=tenant)
        ),
    ]
