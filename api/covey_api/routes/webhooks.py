from fastapi import APIRouter, Request

from covey.fields import Label
from covey.store import deliveries
from covey.types import Page
from covey.types.webhooks import Delivery, DeliveryStatus
from covey_api.access import caller_of
from covey_api.queries import Cursor, Limit
from covey_api.services import services_of

router = APIRouter(prefix="/v1/webhooks/deliveries", tags=["webhooks"])


@router.get("")
async def list_deliveries(
    request: Request,
    webhook: Label | None = None,
    type: Label | None = None,
    status: DeliveryStatus | None = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Page[Delivery]:
    store, tenant = services_of(request).store, caller_of(request).tenant
    return await deliveries.list_deliveries(store, tenant, limit, cursor, webhook=webhook, type=type, status=status)


@router.get("/{delivery_id}")
async def get_delivery(request: Request, delivery_id: str) -> Delivery:
    return await deliveries.get_delivery(services_of(request).store, caller_of(request).tenant, delivery_id)


@router.post("/{delivery_id}/redeliver")
async def redeliver(request: Request, delivery_id: str) -> Delivery:
    """Send it again now, under the same `webhook-id`."""
    found = await get_delivery(request, delivery_id)
    return await deliveries.redeliver(services_of(request).store, caller_of(request).tenant, found)
