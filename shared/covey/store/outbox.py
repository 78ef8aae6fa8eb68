"""Events for webhooks, stored by the transaction that causes them."""

from typing import Any, NamedTuple

from sqlalchemy import bindparam

from covey.ids import new_id
from covey.store.sql import Query, insert_into
from covey.store.tables import deliveries, notices
from covey.store.transaction import Transaction
from covey.text import dump
from covey.types.webhooks import DeliveryStatus


class Once(NamedTuple):
    """Of all the events with this key, only the first is raised until that time."""

    key: str
    until: float


_INSERT = insert_into(deliveries)
_TAKE = Query(
    lambda insert: (
        insert(notices)
        .on_conflict_do_update(
            index_elements=["key"], set_={"until": bindparam("until")}, where=notices.c.until <= bindparam("now")
        )
        .values(key=bindparam("key"), until=bindparam("until"))
        .returning(notices.c.key)
    )
)


def raise_event(
    tx: Transaction, tenant: str, user: str | None, event: str, data: dict[str, Any], once: Once | None = None
) -> None:
    if not (receivers := tx.receivers(tenant, event)):
        return
    if once:
        tx.defer(_raise_once, (once, (tenant, user, event, data)))
        return
    facts = {
        "tenant": tenant,
        "user_id": user,
        "type": event,
        "data": dump({**data, "user": user}),
        "created_at": tx.now,
    }
    state = {"status": DeliveryStatus.PENDING, "due_at": tx.now, "claims": 0, "failures": 0, "attempts": "[]"}
    for webhook in receivers:
        tx.insert(_INSERT, {"id": new_id("msg"), "webhook": webhook, **facts, **state})
    tx.effects.deliveries = True


async def _raise_once(tx: Transaction, events: list[tuple[Once, tuple[Any, ...]]]) -> None:
    for _, (once, event) in sorted({once.key: (once, event) for once, event in reversed(events)}.items()):
        if await tx.fetch(_TAKE, key=once.key, until=once.until, now=tx.now):
            raise_event(tx, *event)
