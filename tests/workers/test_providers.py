"""What depends on a provider's own wire format, or on the network path to it."""

import json
import signal
import socket
import ssl
import subprocess
from decimal import Decimal

import pytest

from tests.conftest import BOTH
from tests.harness.project import PRICE
from tests.harness.providers import anthropic_message, json_server
from tests.harness.services import free_port

THINKING = [
    {"type": "thinking", "thinking": "Split it. \u2028é", "signature": "c2lnbmVk+/=="},
    {"type": "redacted_thinking", "data": "b3BhcXVl"},
]
FAN_OUT = {"type": "tool_use", "id": "toolu_1", "name": "fan_out", "input": {"tasks": ["child"]}}
TEXT = {"type": "text", "text": "ok"}


def claude(url, price=PRICE):
    return f"""
[models.claude]
model = "anthropic:claude-sonnet-4-5"
base_url = "{url}"
api_key = "none"
{price}
[agents.default]
model = "claude"
instructions = "Be brief."
tools = ["fan_out"]
[agents.plain]
model = "claude"
instructions = "Be brief."
"""


def run_json(deployment, *arguments, **environment):
    return json.loads(deployment.command("run", "go", "--json", *arguments, **environment).stdout)


@pytest.mark.parametrize("price", [PRICE, ""], ids=["declared", "listed"])
def test_cache_writes_cost_their_own_rate(deploy, price):
    with json_server(lambda _: anthropic_message(TEXT, cache_creation_input_tokens=12_304)) as (url, _):
        run = run_json(deploy("sqlite", claude(url, price)))
    assert (Decimal(run["cost_usd"]), run["cost_complete"]) == (Decimal("0.054399"), True)
    assert (run["usage"]["input_tokens"], run["usage"]["cache_write_tokens"]) == (12_307, 12_304)


def test_the_conversation_is_cached_only_where_another_turn_may_read_it(deploy):
    with json_server(lambda _: anthropic_message(TEXT)) as (url, requests):
        deployment = deploy("sqlite", claude(url))
        deployment.start()
        deployment.client.run("go")
        deployment.client.run("go", agent="plain")
    assert ["cache_control" in request["system"][-1] for request in requests] == [True, False]
    assert ["cache_control" in json.dumps({**request, "system": 0, "tools": 0}) for request in requests] == [
        True,
        False,
    ]


@pytest.mark.parametrize("kind", BOTH)
def test_signed_thinking_goes_back_unchanged_after_a_park_and_a_restart(deploy, kind):
    restarted = []

    def answer(body):
        last = json.dumps(body["messages"][-1])
        if "tool_result" in last:
            return anthropic_message(TEXT)
        if '"child"' in last:
            return anthropic_message(TEXT) if restarted else (529, {"error": {"type": "overloaded_error"}})
        return anthropic_message(*THINKING, FAN_OUT)

    with json_server(answer) as (url, requests):
        deployment = deploy(kind, claude(url))
        [worker] = deployment.start()
        run = deployment.reaches(deployment.client.submit("go"), "waiting")
        assert worker.end(signal.SIGTERM) == 0
        restarted.append(True)
        deployment.start_worker()
        assert deployment.client.wait(run.id).output == "ok"
    assert requests[-1]["messages"][1]["content"] == [*THINKING, FAN_OUT]
    assert deployment.client.messages(run.id)[1].thinking.startswith(THINKING[0]["thinking"])


def test_a_call_that_never_left_is_free_and_one_that_was_dropped_is_unknown(deploy):
    refused = deploy("sqlite", claude(f"http://127.0.0.1:{free_port()}", f"{PRICE}\nretry_for = 0.1"))
    run = run_json(refused)
    assert (run["error"]["code"], run["cost_complete"], run["usage"]["model_calls"]) == ("model_unavailable", True, 0)
    with json_server(lambda _: anthropic_message(TEXT) if len(requests) > 1 else None) as (url, requests):
        run = run_json(deploy("sqlite", claude(url)))
    assert (run["output"], run["cost_complete"], run["usage"]["model_calls"]) == ("ok", False, 2)


def test_model_calls_go_through_the_configured_proxy(deploy):
    behind = f"http://127.0.0.1:{free_port()}"
    with json_server(lambda _: anthropic_message(TEXT)) as (proxy, requests):
        run = run_json(deploy("sqlite", claude(behind)), HTTP_PROXY=proxy, http_proxy=proxy, NO_PROXY="", no_proxy="")
    assert run["output"] == "ok"
    assert [request["path"].split("?")[0] for request in requests] == [f"{behind}/v1/messages"]


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-4-5", "openai-chat:m"])
def test_a_private_certificate_authority_is_trusted_only_when_configured(deploy, tmp_path, model):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    openssl = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate]
    subprocess.run([*openssl, *subject], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    choices = [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "ok"}}]
    chat = 200, {"id": "r", "object": "chat.completion", "created": 1, "model": "m", "choices": choices}
    with json_server(lambda _: chat if "openai" in model else anthropic_message(TEXT), tls) as (url, requests):
        deployment = deploy("sqlite", claude(url, "retry_for = 0.1").replace("anthropic:claude-sonnet-4-5", model))
        assert run_json(deployment)["error"]["code"] == "model_unavailable"
        assert requests == []
        assert run_json(deployment, SSL_CERT_FILE=str(certificate))["output"] == "ok"
        assert len(requests) == 1


def test_a_responses_server_that_calls_a_reply_at_the_cap_completed_is_not_believed(deploy):
    text = {"type": "output_text", "text": "The answer is", "annotations": []}
    output = [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]}]
    usage = {"input_tokens": 5, "output_tokens": 4096, "total_tokens": 4101}
    reply = {"id": "r", "object": "response", "created_at": 1, "status": "completed", "model": "m"}
    with json_server(lambda _: (200, {**reply, "output": output, "usage": usage})) as (url, _):
        run = run_json(deploy("sqlite", claude(url).replace("anthropic:claude-sonnet-4-5", "openai:m")))
    assert (run["output"], run["error"]["code"]) == (None, "output_truncated")


def test_a_provider_that_never_accepts_the_connection_is_given_up_long_before_the_reply_timeout(deploy):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as deaf, socket.create_connection(deaf.getsockname()):
        deployment = deploy("sqlite", claude(f"http://127.0.0.1:{deaf.getsockname()[1]}"))
        deployment.start()
        run = deployment.client.submit("go")
        failure = next(event for event in deployment.client.events(run.id) if event.type == "model.failed")
    assert (failure.data["code"], failure.data["costly"]) == ("model_unavailable", False)
