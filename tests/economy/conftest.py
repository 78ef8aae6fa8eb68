import pytest

from tests.conftest import faultless, on_demand
from tests.harness.billing.anthropic import Anthropic
from tests.harness.billing.google import Google
from tests.harness.billing.openai import OpenAI
from tests.harness.billing.provider import PRICE

LONG = "Follow the house rules. " * 1000


def config(providers):
    return "".join(
        [
            *(provider.config(name, PRICE) for name, provider in providers.items()),
            providers["anthropic"].config("listed"),
            providers["anthropic"].config("cheap", PRICE).replace("sonnet", "haiku"),
            providers["anthropic"].config("dear", "price = { input = 0, output = 100 }"),
            providers["anthropic"].config("slow", PRICE, "rpm = 1"),
            f"""
[models.chat]
model = "openai-chat:any"
api_key = "none"

[agents.default]
model = "anthropic"
instructions = "Be brief."
tools = ["tests.harness.tools:add", "tests.harness.tools:effect", "fan_out"]
models = ["cheap"]
finish_margin = 30
tenants = ["*"]

[agents.dear]
model = "dear"
max_output_tokens = 1000
economy = true

[agents.own]
entry = "tests.economy.agent:agent"
model = "anthropic"

[agents.plain]
model = "anthropic"

[agents.guarded]
model = "anthropic"
hooks = ["tests.economy.agent:on_start"]
subagents = ["plain"]

[agents.ruled]
model = "anthropic"
instructions = "{LONG}"

[agents.mixed]
model = "anthropic"
subagents = ["chatty"]

[agents.chatty]
model = "chat"
""",
        ]
    )


@pytest.fixture(scope="session")
def session_providers():
    with Anthropic() as anthropic, OpenAI() as openai, Google() as google:
        yield {"anthropic": anthropic, "openai": openai, "google": google}


@pytest.fixture
def providers(session_providers):
    for provider in session_providers.values():
        provider.reset()
    return session_providers


@pytest.fixture(scope="session")
def fleet(request, session_providers):
    yield from on_demand(request, config(session_providers), lambda deployment: deployment.start(workers=2))


@pytest.fixture
def covey(fleet, providers):
    with faultless(fleet("postgresql")) as deployment:
        yield deployment


@pytest.fixture
def anthropic(providers):
    return providers["anthropic"]
