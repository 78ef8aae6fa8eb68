"""The log of webhook deliveries."""

from typing import Any

from covey.client.duality import operation
from covey.client.exchange import Exchange, segment
from covey.types import Page
from covey.types.webhooks import Delivery


class WebhookOperations(Exchange):
    @operation
    async def deliveries(
        self,
        *,
        webhook: str | None = None,
        type: str | None = None,
        status: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[Delivery]:
        """Newest first."""
        query: dict[str, Any] = {"webhook": webhook, "type": type, "status": status, "limit": limit, "cursor": cursor}
        return await self._call(Page[Delivery], "GET", "/v1/webhooks/deliveries", **query)

    @operation
    async def delivery(self, delivery_id: str) -> Delivery:
        return await self._call(Delivery, "GET", f"/v1/webhooks/deliveries/{segment(delivery_id)}")

    @operation
    async def redeliver(self, delivery_id: str) -> Delivery:
        return await self._call(Delivery, "POST", f"/v1/webhooks/deliveries/{segment(delivery_id)}/redeliver")
