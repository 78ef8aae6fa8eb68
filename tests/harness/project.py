"""The config that most tests run, and the moves of their scripts."""

import asyncio
import json
import threading
from decimal import Decimal
from pathlib import Path

from covey.testing import Call

PROVIDER_KEY = "sk-test-0123456789abcdefghij"
PRICE = "price = { input = 3, output = 15, cache_read = 0.3, cache_write = 3.75 }"
_NAMES = "add effect gated gated_safely block_loop stubborn crash fail repeat awkward environment contextual"
TOOLS = json.dumps([*(f"tests.harness.tools:{name}" for name in _NAMES.split()), "fan_out"])


def config(model_url):
    def model(alias, *lines):
        common = [f'model = "openai-chat:{alias}"', f'base_url = "{model_url}"', 'api_key = "${PROVIDER_KEY}"']
        return "\n".join([f"[models.{alias}]", *common, *lines])

    return f"""
{model("main", PRICE)}
{model("spare", PRICE)}
{model("backed", PRICE, 'fallback = "spare"')}
{model("impatient", PRICE, "timeout = 0.5", "retry_for = 0.1")}
{model("unpriced")}
{model("paced", PRICE, "rpm = 600")}
{model("rare", PRICE, "rpm = 15")}
{model("metered", PRICE, "tpm = 600_000")}
{model("narrow", PRICE, "max_concurrency = 3")}
{model("crowded", PRICE)}
{model("dear", "price = { input = 0, output = 100 }")}

[models.listed]
model = "openai-chat:gpt-4o-mini"
base_url = "{model_url}"

[agents.default]
model = "main"
instructions = "Be brief."
tools = {TOOLS}
models = ["spare"]
subagents = ["reader", "foreign"]

[agents.reader]
model = "spare"
instructions = "You read."
description = "Reads"
tools = ["tests.harness.tools:effect", "tests.harness.tools:add", "fan_out"]
max_depth = 9

[agents.strict]
model = "main"
tools = {TOOLS}
subagents = ["reader"]
forbidden_tools = ["eff*"]
tool_timeout = "300ms"
max_tool_output_bytes = 2000
max_subagents = 40
max_turns = 30
timeout = "10m"

# Input is free and a reply of the most tokens costs ten cents, so every bound is exactly that.
[agents.dear]
model = "dear"
max_output_tokens = 1000
tools = ["fan_out", "tests.harness.tools:add"]

[agents.foreign]
model = "main"
tenants = ["acme"]
"""


ENVIRONMENT = {
    "PROVIDER_KEY": PROVIDER_KEY,
    "PYTHONPATH": str(Path(__file__).parents[2]),
    "COVEY_HAND_BACK_SECONDS": "0",
}


def steps(*moves):
    """A script that makes these moves in turn, and then answers with the tool results as JSON."""
    return lambda request: moves[request.turn] if request.turn < len(moves) else json.dumps(request.results)


def fan_out(*tasks, **options):
    return Call("fan_out", {"tasks": list(tasks), **options})


def bill(model):
    """What the provider would charge at `PRICE`."""
    per_million = sum(
        (t.input - t.cache_read) * 3 + t.cache_read * Decimal("0.3") + t.output * 15 for _, t in model.billed
    )
    return per_million / 1_000_000


class Hold:
    """Keeps a scripted reply back until the test lets it go."""

    def __init__(self):
        self._released = threading.Event()

    def release(self):
        self._released.set()

    async def then(self, answer):
        while not self._released.is_set():
            await asyncio.sleep(0.01)
        return answer


class Marks:
    """The file in which a tool leaves a line each time that it runs."""

    def __init__(self, path):
        self.path = path

    def call(self, tool):
        return Call(tool, {"path": str(self.path)})

    @property
    def pids(self):
        return [int(line) for line in self.path.read_text().split()] if self.path.exists() else []

    def open_gate(self):
        Path(f"{self.path}.open").touch()
