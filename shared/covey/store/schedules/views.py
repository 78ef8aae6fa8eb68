"""Schedules and their firings as callers see them."""

from pydantic_core import from_json
from sqlalchemy import Integer, bindparam, or_, select

from covey.errors import not_found
from covey.store.database import Record
from covey.store.reads import Listing
from covey.store.sql import Query
from covey.store.store import Store
from covey.store.tables import firings, schedules
from covey.types import Page
from covey.types.schedules import Firing, Schedule

_named = or_(schedules.c.id == bindparam("key"), schedules.c.name == bindparam("key"))

_FIND = Query(select(schedules).where(schedules.c.tenant == bindparam("tenant"), _named))
_LISTING = Listing(schedules.c.name)
_HISTORY = Query(
    select(firings)
    .where(firings.c.schedule_id == bindparam("schedule"), firings.c.scheduled_at <= bindparam("until"))
    .order_by(firings.c.scheduled_at.desc())
    .limit(bindparam("limit", type_=Integer))
)


async def get_schedule(store: Store, tenant: str, id_or_name: str) -> Schedule:
    rows = await store.fetch(_FIND, tenant=tenant, key=id_or_name) if id_or_name.isprintable() else ()
    for row in sorted(rows, key=lambda row: row["id"] != id_or_name):
        return _view(row)
    raise not_found("schedule", id_or_name)


async def list_schedules(store: Store, tenant: str, limit: int, cursor: str | None, **equal: object) -> Page[Schedule]:
    """By name. The cursor is a name in hexadecimal."""
    after = bytes.fromhex(cursor or "").decode(errors="ignore").replace("\0", "")
    rows = await _LISTING.read(store, limit + 1, after, tenant=tenant, **equal)
    return Page.of([_view(row) for row in rows], limit, lambda schedule: schedule.name.encode().hex())


async def list_firings(store: Store, schedule_id: str, limit: int, until: float | None) -> Page[Firing]:
    """Latest first."""
    rows = await store.fetch(_HISTORY, schedule=schedule_id, until=1e12 if until is None else until, limit=limit + 1)
    data = [Firing.model_validate({**dict(row), "reason": row["reason"] and from_json(row["reason"])}) for row in rows]
    return Page(data=data[:limit], next_cursor=repr(rows[limit]["scheduled_at"]) if len(rows) > limit else None)


def _view(row: Record) -> Schedule:
    reason = row["pause_reason"] and from_json(row["pause_reason"])
    return Schedule.model_validate({**dict(row), **from_json(row["spec"]), "pause_reason": reason})
