"""What a reply cost."""

from copy import copy
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RequestUsage

from covey.config import Price
from covey.money import to_nanos
from covey.prices import search_fee
from covey.store.ledger import CallStatus, Charge
from covey.store.state import TOKENS
from covey_workers.models.catalog import Endpoint


def charge_for(number: int, reply: ModelResponse, endpoint: Endpoint) -> Charge:
    fee = search_fee(endpoint.name, endpoint.config) if _searches(reply.usage) else None
    cost = cost_of(reply, endpoint.config.price, fee)
    fields: dict[str, Any] = {name: max(0, getattr(reply.usage, name)) for name in TOKENS}
    if cost is not None and (_is_batched(reply) or fields["cache_read_tokens"] or fields["cache_write_tokens"]):
        fields |= _savings(reply, endpoint.config.price, fee)
    return Charge(number, CallStatus.ANSWERED, None if cost is None else to_nanos(cost), **fields)


def _savings(reply: ModelResponse, declared: Price | None, fee: Decimal | None) -> dict[str, int]:
    """By the price list, also where a gateway has named its own charge. Caching is taken off first."""
    cached = copy(reply.usage)
    cached.cost = None
    plain = copy(cached)
    for name, count in vars(cached).items():
        if name.startswith("cache_") and count:
            setattr(plain, name, 0)
    live = {**(reply.provider_details or {}), "processing": None}
    variants = [(cached, reply.provider_details), (cached, live), (plain, live)]
    costs = [cost_of(replace(reply, usage=u, provider_details=d), declared, fee) for u, d in variants]
    if None in costs:
        return {}
    paid, unbatched, listed = (to_nanos(cost or Decimal()) for cost in costs)
    return {"saved_by_batching": unbatched - paid, "saved_by_caching": listed - unbatched}


def _is_batched(reply: ModelResponse) -> bool:
    return (reply.provider_details or {}).get("processing") == "batch"


def cost_of(reply: ModelResponse, declared: Price | None, search_fee: Decimal | None = None) -> Decimal | None:
    """The declared price, else what a gateway says that it charged, else the list price. None if unknown."""
    usage = reply.usage
    # No real call has no input, so a server that reports zeros has not measured.
    if usage.unmeasured_requests or not usage.input_tokens:
        return usage.cost
    if (searches := _searches(usage)) and search_fee is None:
        return usage.cost
    if declared:
        tokens = _at(declared, usage)
        factor = declared.batch_factor if _is_batched(reply) else 1
        return None if tokens is None else tokens * factor + searches * (search_fee or 0)
    try:
        return usage.cost if usage.cost is not None else reply.cost().total_price
    except (LookupError, ValueError):
        return None


def _searches(usage: RequestUsage) -> int:
    return max(0, getattr(usage, "web_searches", 0) or 0)


def _at(price: Price, usage: RequestUsage) -> Decimal | None:
    cached = [(usage.cache_read_tokens, price.cache_read), (usage.cache_write_tokens, price.cache_write)]
    uncached = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
    terms = [(uncached, price.input), *cached, (usage.output_tokens, price.output)]
    if any(tokens < 0 for tokens, _ in terms):
        return None  # The counts contradict each other.
    return sum((tokens * (price.input if rate is None else rate) for tokens, rate in terms), Decimal()) / 1_000_000
