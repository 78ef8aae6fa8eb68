"""The outbox's deliveries: claiming them, logging each attempt, and showing the log."""

import time
from collections.abc import Sequence

from pydantic_core import from_json
from sqlalchemy import Integer, bindparam, delete, select, update

from covey.errors import ApiError, not_found
from covey.ids import may_be_id
from covey.store.database import Record
from covey.store.reads import Listing
from covey.store.sql import Query
from covey.store.store import Store
from covey.store.tables import deliveries, notices
from covey.store.transaction import Transaction
from covey.text import dump
from covey.types import Page
from covey.types.webhooks import Delivery, DeliveryAttempt, DeliveryStatus

_KEPT_FOR = 30 * 86_400
_LOGGED_ATTEMPTS = 50

_this = deliveries.c.id == bindparam("delivery")
_due = (
    select(deliveries.c.id)
    .where(deliveries.c.webhook == bindparam("name"), deliveries.c.due_at <= bindparam("now"))
    .order_by(deliveries.c.due_at)
    .limit(bindparam("limit", type_=Integer))
)
_LISTING = Listing(deliveries.c.id, descending=True)
_ANY_DUE = Query(_due)
_BY_ID = Query(select(deliveries).where(_this, deliveries.c.tenant == bindparam("tenant")))
_CLAIM = Query(
    update(deliveries)
    .where(deliveries.c.id.in_(select(_due.with_for_update(skip_locked=True).cte().prefix_with("MATERIALIZED"))))
    .values(due_at=bindparam("until"), claims=deliveries.c.claims + 1)
    .returning(*deliveries.c)
)
_LOG = Query(
    update(deliveries)
    .where(_this, deliveries.c.claims == bindparam("claim"))
    .values({name: bindparam(name) for name in ("status", "due_at", "failures", "attempts")})
)
_AGAIN = Query(
    update(deliveries)
    .where(_this)
    .values(status=DeliveryStatus.PENDING.value, due_at=bindparam("now"), failures=0, claims=deliveries.c.claims + 1)
    .returning(*deliveries.c)
)
_old = select(deliveries.c.id).where(deliveries.c.created_at < bindparam("before")).limit(1000)
_PURGE = Query(delete(deliveries).where(deliveries.c.id.in_(_old)).returning(deliveries.c.id))
_PURGE_NOTICES = Query(delete(notices).where(notices.c.until < bindparam("before")))


async def claim_due(store: Store, webhook: str, limit: int, seconds: float) -> Sequence[Record]:
    """They come due again after `seconds`, in case this worker dies."""
    if not await store.fetch(_ANY_DUE, name=webhook, now=time.time(), limit=1):
        return ()
    return await store.write(lambda tx: tx.fetch(_CLAIM, name=webhook, now=tx.now, limit=limit, until=tx.now + seconds))


async def log_attempt(store: Store, claimed: Record, attempt: DeliveryAttempt, retry_at: float | None) -> None:
    status = (
        DeliveryStatus.PENDING if retry_at else DeliveryStatus.FAILED if attempt.error else DeliveryStatus.DELIVERED
    )
    attempts = dump([*from_json(claimed["attempts"]), attempt][-_LOGGED_ATTEMPTS:])
    row = {"delivery": claimed["id"], "claim": claimed["claims"], "status": status, "due_at": retry_at}

    async def apply(tx: Transaction) -> None:
        tx.update(_LOG, {**row, "failures": claimed["failures"] + bool(attempt.error), "attempts": attempts})

    await store.write(apply, patient=True)


async def get_delivery(store: Store, tenant: str, delivery_id: str) -> Delivery:
    for row in await store.fetch(_BY_ID, delivery=delivery_id, tenant=tenant) if may_be_id(delivery_id) else ():
        return _view(row)
    raise not_found("delivery", delivery_id)


async def redeliver(store: Store, tenant: str, delivery: Delivery) -> Delivery:
    async def apply(tx: Transaction) -> Delivery:
        if delivery.webhook not in tx.receivers(tenant, delivery.type):
            raise ApiError(409, "webhook_removed", f"The webhook {delivery.webhook!r} no longer takes this event.")
        for row in await tx.fetch(_AGAIN, delivery=delivery.id, now=tx.now):
            tx.effects.deliveries = True
            return _view(row)
        raise not_found("delivery", delivery.id)

    return await store.write(apply)


async def list_deliveries(
    store: Store, tenant: str, limit: int, cursor: str | None, **equal: str | None
) -> Page[Delivery]:
    """Newest first."""
    rows = await _LISTING.read(store, limit + 1, cursor, tenant=tenant, **equal)
    return Page.of([_view(row) for row in rows], limit)


def _view(row: Record) -> Delivery:
    parsed = {name: from_json(row[name]) for name in ("data", "attempts")}
    return Delivery.model_validate({**dict(row), **parsed, "next_attempt_at": row["due_at"]})


async def purge_old_deliveries(store: Store) -> bool:
    async def apply(tx: Transaction) -> bool:
        await tx.fetch(_PURGE_NOTICES, before=tx.now)
        return bool(await tx.fetch(_PURGE, before=tx.now - _KEPT_FOR))

    return await store.write(apply)
