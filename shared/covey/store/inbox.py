"""Waits on a person: listing them, and answering them."""

from functools import cache

from sqlalchemy import Integer, bindparam, select

from covey.errors import ApiError, invalid, not_found
from covey.ids import may_be_id
from covey.journal import ServerSkipped
from covey.store import waits
from covey.store.database import Record
from covey.store.sql import Query
from covey.store.store import Store
from covey.store.tables import waits as wait_rows
from covey.store.transaction import Transaction
from covey.types import Page, Wait, WaitKind

_BY_ID = Query(select(wait_rows).where(wait_rows.c.id == bindparam("id"), waits.ON_PERSON))


async def read_wait(store: Store, wait_id: str) -> Record | None:
    return next(iter(await store.fetch(_BY_ID, id=wait_id) if may_be_id(wait_id) else ()), None)


async def list_waits(store: Store, tenant: str, user: str | None, limit: int, cursor: str | None) -> Page[Wait]:
    """The open ones, oldest first."""
    rows = await store.fetch(_listing(user is not None), tenant=tenant, user=user, limit=limit + 1, cursor=cursor or "")
    data = [waits.view(row) for row in rows[:limit]]
    return Page(data=data, next_cursor=data[-1].id if len(rows) > limit else None)


@cache
def _listing(of_user: bool) -> Query:
    return Query(
        select(wait_rows)
        .where(
            wait_rows.c.tenant == bindparam("tenant"), waits.OPEN, waits.ON_PERSON, wait_rows.c.id > bindparam("cursor")
        )
        .where(*[wait_rows.c.user_id == bindparam("user")] * of_user)
        .order_by(wait_rows.c.id)
        .limit(bindparam("limit", type_=Integer))
    )


async def skip_wait(store: Store, tenant: str, wait_id: str, reason: str | None) -> Wait:
    """Let one run go on without the server that it waits for."""
    found = await read_wait(store, wait_id)
    if found is None or found["tenant"] != tenant:
        raise not_found("wait", wait_id)
    shown = waits.view(found)
    if shown.kind is not WaitKind.CONNECTION:
        raise invalid(f"action: a {shown.kind} wait cannot be skipped. Raise {shown.budget_id}, or cancel the run.")

    async def apply(tx: Transaction) -> None:
        [wait] = await tx.fetch(_BY_ID, id=wait_id)
        if wait["outcome"] is not None:
            raise ApiError(409, "wait_closed", f"The wait {wait_id} is closed already: {wait['outcome']}.")
        run = await tx.existing(shown.run_id)
        tx.append(
            run, ServerSkipped(str(shown.server), f"The user chose not to connect it. {reason or ''}".strip()).note()
        )
        waits.resolve(tx, run, wait, waits.Outcome.SKIPPED)

    await store.write(apply, [shown.run_id])
    return shown
