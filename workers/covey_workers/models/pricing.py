"""What a reply cost."""

from decimal import Decimal
from functools import cache

from genai_prices.types import ModelPrice
from pydantic_ai.messages import ModelResponse

from covey.config import Price
from covey.money import to_nanos
from covey.store.ledger import TOKENS, CallStatus, Charge


def charge_for(number: int, reply: ModelResponse, declared: Price | None) -> Charge:
    cost = cost_of(reply, declared)
    tokens = [max(0, getattr(reply.usage, name)) for name in TOKENS]
    return Charge(number, CallStatus.ANSWERED, None if cost is None else to_nanos(cost), *tokens)


def cost_of(reply: ModelResponse, declared: Price | None) -> Decimal | None:
    """The declared price, else what a gateway says that it charged, else the list price. None if unknown."""
    usage = reply.usage
    # No real call has no input, so a server that reports zeros has not measured.
    if usage.unmeasured_requests or not usage.input_tokens:
        return usage.cost
    try:
        if declared:
            return _table(declared).calc_price(usage)["total_price"]
        return usage.cost if usage.cost is not None else reply.cost().total_price
    except (LookupError, ValueError):
        return None


@cache
def _table(price: Price) -> ModelPrice:
    return ModelPrice(**{f"{name}_mtok": rate for name, rate in price if rate is not None})
