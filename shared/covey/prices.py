"""The most that a model call can cost."""

from contextlib import suppress
from decimal import Decimal
from typing import Any

from covey.config import ModelConfig, expand


def dearest(name: str, model: ModelConfig, input_tokens: int, output_tokens: int) -> Decimal | None:
    """With all input at its dearest rate. None if the model has no price."""
    if price := model.price:
        rate = max(price.input, price.cache_write or 0, price.cache_read or 0)
        return (input_tokens * Decimal(rate) + output_tokens * price.output) / 1_000_000

    from genai_prices import Usage, calc_price

    declared = [model.model, model.base_url]
    model_id, base_url = declared if name == model.model else expand(declared, f"models.{name}")
    provider, _, model_name = str(model_id).partition(":")
    tier = next((value for key, value in model.settings.items() if key.endswith("service_tier")), None)
    contexts: list[Any] = [None, {"service_tier": tier}] if tier else [None]
    written = {"cache_write_tokens": input_tokens}
    kinds = [{}, written]
    if "1h" in str(model.settings):
        kinds.append({**written, "cache_write_1h_tokens": input_tokens})
    usages = [Usage(input_tokens=input_tokens, output_tokens=output_tokens, **kind) for kind in kinds]
    # In the order in which the reply will be priced: by the endpoint, then by the provider's name.
    places: list[Any] = [{"provider_api_url": base_url}] if base_url else []
    for place in (*places, {"provider_id": provider}):
        with suppress(LookupError):
            prices = [calc_price(usage, model_name, price_context=c, **place) for usage in usages for c in contexts]
            return max(Decimal(price.total_price) for price in prices)
    return None


def unpriced_message(name: str) -> str:
    return f"A budget applies, and the model {name!r} has no known price. Give it a `price` under [models]."
