from decimal import Decimal

import pytest
from genai_prices.types import ModelPrice
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RequestUsage

from covey.config import Price
from covey_workers.models.pricing import cost_of

RATE = st.decimals(0, 100, places=4)
COUNT = st.integers(0, 10**6)


def reply(**usage):
    return ModelResponse([], usage=RequestUsage(**usage), model_name="gpt-4o-mini", provider_name="openai")


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.builds(Price, input=RATE, output=RATE, cache_read=st.none() | RATE, cache_write=st.none() | RATE),
    COUNT,
    COUNT,
    COUNT,
    COUNT,
)
def test_a_declared_price_is_applied_as_genai_prices_would_apply_it(price, fresh, read, written, output):
    priced = reply(
        input_tokens=1 + fresh + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=output,
    )
    table = ModelPrice(**{f"{name}_mtok": rate for name, rate in price if rate is not None and name != "batch_factor"})
    assert cost_of(priced, price) == table.calc_price(priced.usage)["total_price"]


def test_a_declared_price_comes_before_a_gateways_figure_and_that_before_the_list_price():
    reported = reply(input_tokens=1_000_000, cost=Decimal(2))
    assert [cost_of(reported, Price(input=3, output=0)), cost_of(reported, None)] == [3, 2]
    assert cost_of(reply(input_tokens=1_000_000), None) == Decimal("0.15")


@pytest.mark.parametrize(
    "usage", [{}, {"input_tokens": 5, "cache_read_tokens": 9}, {"input_tokens": 5, "output_tokens": -1}]
)
def test_usage_that_cannot_be_right_has_no_cost_rather_than_a_wrong_one(usage):
    assert cost_of(reply(**usage), Price(input=3, output=15)) is None
