"""What the model library cannot say of a provider's batches, asked of the SDKs."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from pydantic_ai.models import Model

_MOST_LISTED = 10_000


class Listed(NamedTuple):
    id: str
    created_at: float
    requests: int
    """Zero if the provider does not say."""


async def batches_between(model: Model, start: float, end: float) -> list[Listed]:
    found: list[Listed] = []
    seen = 0
    async for batch in _newest_first(model):
        # Google does not promise an order.
        if (batch.created_at < start and model.system != "google") or (seen := seen + 1) > _MOST_LISTED:
            break
        if start <= batch.created_at <= end:
            found.append(batch)
    return found


async def failed_as_a_whole(model: Any, batch_id: str) -> bool:
    """Google's then has no results. The library reports that in the same way as a failure to fetch them."""
    if model.system != "google":
        return False
    job = await model.client.aio.batches.get(name=batch_id)
    return not (job.dest and job.dest.file_name)


async def _newest_first(model: Any) -> AsyncIterator[Listed]:
    if model.system == "anthropic":
        async for batch in model.client.beta.messages.batches.list(limit=100):
            yield Listed(batch.id, batch.created_at.timestamp(), sum(dict(batch.request_counts).values()))
    elif model.system == "google":
        async for job in await model.client.aio.batches.list(config={"page_size": 100}):
            if (job.model or model.model_name).endswith(model.model_name):
                yield Listed(job.name, job.create_time.timestamp(), 0)
    else:
        async for batch in model.client.batches.list(limit=100):
            if batch.endpoint == "/v1/responses":
                yield Listed(batch.id, batch.created_at, batch.request_counts.total if batch.request_counts else 0)
