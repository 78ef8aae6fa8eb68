"""What can be said of a model call's price before it is made."""

from contextlib import suppress
from decimal import Decimal
from typing import Any

from covey.config import ModelConfig, expand


def dearest(
    name: str, model: ModelConfig, input_tokens: int, output_tokens: int, searches: int = 0, *, batched: bool = False
) -> Decimal | None:
    """With all input at its dearest rate. None if the model, or its searching, has no price."""
    if (fee := search_fee(name, model) if searches else 0) is None:
        return None
    if price := model.price:
        rate = max(price.input, price.cache_write or 0, price.cache_read or 0)
        tokens = (input_tokens * Decimal(rate) + output_tokens * price.output) / 1_000_000
        return tokens * (price.batch_factor if batched else 1) + searches * fee
    written = {"cache_write_tokens": input_tokens}
    kinds = [{}, written]
    if "1h" in str(model.settings):
        kinds.append({**written, "cache_write_1h_tokens": input_tokens})
    usages = [{"input_tokens": input_tokens, "output_tokens": output_tokens, **kind} for kind in kinds]
    listed = _listed(name, model, usages, batched=batched)
    return None if listed is None else listed + searches * fee


def batch_share(name: str, model: ModelConfig, input_tokens: int, output_tokens: int) -> Decimal | None:
    """What the batch API charges for such calls, as a share of the live price. None if there is no such API."""
    live, batched = (dearest(name, model, input_tokens, output_tokens, batched=b) for b in (False, True))
    return batched / live if live and batched is not None and has_batch_api(name, model) else None


def has_cache_price(name: str, model: ModelConfig) -> bool:
    if model.price:
        return model.price.cache_read is not None and model.price.cache_read < model.price.input
    plain, read = (_listed(name, model, [{"input_tokens": 1000, "cache_read_tokens": n}]) or 0 for n in (0, 1000))
    return read < plain


def has_batch_api(name: str, model: ModelConfig) -> bool:
    """By the provider's name, since only workers may load the model library. They check again."""
    return _resolved(name, model)[0].partition(":")[0] in ("anthropic", "openai", "openai-responses", "google")


def _resolved(name: str, model: ModelConfig) -> tuple[str, str | None]:
    declared = [model.model, model.base_url]
    model_id, base_url = declared if name == model.model else expand(declared, f"models.{name}")
    return str(model_id), base_url


def search_fee(name: str, model: ModelConfig) -> Decimal | None:
    if model.price and model.price.web_search is not None:
        return model.price.web_search
    return _listed(name, model, [{"input_tokens": 0, "output_tokens": 0, "web_searches": 1}]) or None


def _listed(name: str, model: ModelConfig, usages: list[dict[str, int]], *, batched: bool = False) -> Decimal | None:
    """The highest list price of these."""
    from genai_prices import Usage, calc_price

    model_id, base_url = _resolved(name, model)
    provider, _, model_name = model_id.partition(":")
    tier = next((value for key, value in model.settings.items() if key.endswith("service_tier")), None)
    contexts: list[Any] = [{"processing": "batch"}] if batched else [None, {"service_tier": tier}] if tier else [None]
    # In the order in which the reply will be priced: by the endpoint, then by the provider's name.
    places: list[Any] = [{"provider_api_url": base_url}] if base_url else []
    for place in (*places, {"provider_id": provider}):
        with suppress(LookupError):
            prices = [calc_price(Usage(**u), model_name, price_context=c, **place) for u in usages for c in contexts]
            return max(Decimal(price.total_price) for price in prices)
    return None


def unpriced_message(name: str, searches: int = 0) -> str:
    advice = "Give it a `price` under [models]" + ", with `web_search` in it" * bool(searches)
    return f"A budget applies, and the model {name!r} has no known price. {advice}."


def no_batch_api_message(name: str) -> str:
    return f'economy: the model {name!r} has no batch API. These have one: "anthropic:", "openai:" and "google:".'
