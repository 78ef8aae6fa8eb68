"""What a reply cost."""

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
    tokens: dict[str, Any] = {name: max(0, getattr(reply.usage, name)) for name in TOKENS}
    return Charge(number, CallStatus.ANSWERED, None if cost is None else to_nanos(cost), **tokens)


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
        return None if tokens is None else tokens + searches * (search_fee or 0)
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
