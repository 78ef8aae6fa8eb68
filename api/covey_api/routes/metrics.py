import asyncio
import hmac
from typing import Any

from fastapi import APIRouter, Request, Response

from covey.store import Store, counters, leases
from covey.store.census import take_census
from covey_api.access import authenticate
from covey_api.services import services_of

router = APIRouter(tags=["fleet"])


async def _read(store: Store, askers: list[None]) -> list[Any]:
    """Scrapes that come together share one reading."""
    await counters.save_counts(store)
    reading = await take_census(store), await leases.live_workers(store), await counters.read_totals(store)
    return [reading] * len(askers)


@router.get("/metrics", response_class=Response)
async def get_metrics(request: Request) -> Response:
    """The whole fleet's, for Prometheus. Takes `COVEY_METRICS_KEY` or the operator's key."""
    from covey_api.exposition import render

    services = services_of(request)
    key, sent = services.backend.settings.metrics_key, request.headers.get("authorization", "")
    if not (key and hmac.compare_digest(sent.encode(), f"Bearer {key}".encode())):
        (await authenticate(services.backend, request.headers)).require_operator("read metrics")
    reading, trouble = await asyncio.gather(services.store.load(_read, None), services.backend.signals.trouble())
    body = render(services.config, *reading, redis_up=trouble is None)
    return Response(body, media_type="text/plain; version=0.0.4; charset=utf-8")
