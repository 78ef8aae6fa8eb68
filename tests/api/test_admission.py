from pathlib import Path

import pytest

from covey import ApiError
from covey.admission import admit
from covey.config import parse_config
from covey.types import RunRequest

MODELS = """
models.free = { model = "openai:unknown" }
models.paid = { model = "openai:x", price = { input = 1, output = 1 } }
models.backed = { model = "openai:x", price = { input = 1, output = 1 }, fallback = "free" }
"""


def admitted(default, child):
    text = f'{MODELS}\nagents.default = {{ subagents = ["child"], {default} }}\nagents.child = {{ {child} }}'
    return admit(parse_config(text, Path("covey.toml")), "default", RunRequest(input="go"))


@pytest.mark.parametrize(
    ("default", "child"),
    [
        ('model = "backed", budget_usd = 1', ""),
        ('model = "paid", models = ["free"], budget_usd = 1', ""),
        ('model = "paid", budget_usd = 1', 'model = "free"'),
        ('model = "free"', "budget_usd = 1"),
        ('model = "paid", models = ["free"]', 'model = "paid", budget_usd = 1'),
    ],
)
def test_any_unpriced_model_that_the_tree_could_call_under_a_budget_is_refused(default, child):
    with pytest.raises(ApiError, match="'free' has no known price"):
        admitted(default, child)


def test_an_unpriced_model_that_no_budget_can_meet_is_let_be():
    assert admitted('model = "free"', 'model = "paid", budget_usd = 1').budget_usd is None
    assert admitted('model = "paid", budget_usd = 1', 'model = "free", tenants = ["acme"]').budget_usd == 1
