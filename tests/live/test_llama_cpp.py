"""`make test-live`: a real model, served by llama.cpp. It is too small to judge well, so this tests wire formats."""

import subprocess
from decimal import Decimal
from pathlib import Path

import httpx2
import pytest
from huggingface_hub import snapshot_download

from tests.harness.deployment import Deployment
from tests.harness.services import ROOT, free_port
from tests.harness.waiting import until
from tests.live.gguf_export import export

pytestmark = pytest.mark.timeout(900)

FORMATS = {"chat": ("openai-chat", "/v1"), "responses": ("openai", "/v1"), "messages": ("anthropic", "")}
TOOL = '''
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"It is sunny in {city}."
'''


@pytest.fixture(scope="module")
def llama():
    weights, port = ROOT / ".tools/smollm2.gguf", free_port()
    if not weights.exists():
        files = ["config.json", "tokenizer.json", "model.safetensors"]
        export(
            Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)),
            weights.with_suffix(".tmp"),
        )
        weights.with_suffix(".tmp").rename(weights)
    # The temperature is set here because the current Anthropic format cannot carry one.
    options = ["--host", "127.0.0.1", "--port", str(port), "-c", "4096", "--temp", "0", "--log-disable"]
    template = ["--jinja", "--chat-template-file", Path(__file__).with_name("tools.jinja")]

    def healthy():
        try:
            return httpx2.get(f"http://127.0.0.1:{port}/health").is_success
        except httpx2.TransportError:
            return False

    with subprocess.Popen([ROOT / ".tools/llama/bin/llama-server", "-m", weights, *options, *template]) as server:
        try:
            until(healthy, "llama-server")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def live(llama, tmp_path_factory):
    config = """
[agents.default]
tools = ["weather:get_weather"]
max_output_tokens = 100
max_turns = 3
[agents.plain]
max_output_tokens = 100
[agents.terse]
max_output_tokens = 4
"""
    for name, (provider, path) in FORMATS.items():
        config += f"""
[models.{name}]
model = "{provider}:smollm2"
base_url = "{llama}{path}"
api_key = "none"
price = {{ input = 1, output = 2 }}
retry_for = 1
"""
    folder = tmp_path_factory.mktemp("live")
    (folder / "weather.py").write_text(TOOL)
    with Deployment(folder, config) as deployment:
        deployment.start()
        yield deployment.client


every_format = pytest.mark.parametrize(("wire", "stream"), [(w, s) for w in FORMATS for s in (False, True)])


@every_format
def test_an_answer_comes_back_with_its_exact_cost(live, wire, stream):
    run = live.run("Answer in one word: what is the capital of France?", agent="plain", model=wire, stream=stream)
    assert "Paris" in run.output, run.error
    assert run.cost_complete
    assert run.cost_usd == Decimal(run.usage.input_tokens + 2 * run.usage.output_tokens) / 1_000_000 > 0


@every_format
def test_the_model_calls_a_tool_and_is_sent_its_result(live, wire, stream):
    run = live.run("What is the weather in Paris?", model=wire, stream=stream)
    messages = live.messages(run.id)
    print(run.status, run.error, [message.content or message.tool_calls for message in messages])
    assert [(call.name, call.arguments) for call in messages[1].tool_calls] == [("get_weather", {"city": "Paris"})]
    assert (messages[2].content, messages[3].role) == ("It is sunny in Paris.", "assistant")


@every_format
def test_a_reply_at_the_token_cap_is_not_an_answer(live, wire, stream):
    run = live.run("Tell me a long story.", agent="terse", model=wire, stream=stream)
    assert (run.output, run.error and run.error.code) == (None, "output_truncated")
