import gzip
import json
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import (
    BinaryContent,
    CachePoint,
    InstructionPart,
    ModelRequest,
    ModelResponse,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters, infer_model
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.tools import ToolDefinition

from covey.config import Config
from covey.http import bare_session, concurrent_client
from covey_workers.models.catalog import Catalog
from covey_workers.models.failures import Failure, classify
from covey_workers.models.shortcuts import take_shortcuts, tools_are_ours
from tests.harness.providers import anthropic_message, json_server
from tests.harness.services import free_port

PICTURE, PDF = BinaryContent(b"\x89PNG", media_type="image/png"), BinaryContent(b"%PDF", media_type="application/pdf")
MESSAGES = [
    ModelRequest([UserPromptPart(["Look", CachePoint(), PICTURE, PDF])]),
    ModelResponse([ThinkingPart("Hm."), TextPart("Well."), ToolCallPart("add", {"a": 1}, "c1")]),
    ModelRequest([ToolReturnPart("add", ["3", PICTURE], "c1")]),
]
SCHEMA = {
    "type": "object",
    "title": "Add",
    "properties": {"a": {"$ref": "#/$defs/n"}},
    "$defs": {"n": {"type": "integer"}},
}


CALL = {"id": "c2", "type": "function", "function": {"name": "add", "arguments": "{}"}}
USAGE = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11, "prompt_tokens_details": {"cached_tokens": 4}}
HEAD = {"id": "r", "created": 1, "model": "m", "object": "chat.completion", "usage": USAGE}
OUTPUT = {"id": "f", "type": "function_call", "call_id": "c2", "name": "add", "arguments": "{}"}
RESPONSE = {"id": "r", "created_at": 1, "model": "m", "object": "response", "status": "completed", "output": [OUTPUT]}
COMPLETE = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}


def chat(finish="stop", **message):
    return {**HEAD, "choices": [{"index": 0, "finish_reason": finish, "message": {"role": "assistant", **message}}]}


def hang_up(request):
    request.transport.abort()
    return web.Response()


def zipped(body, status):
    headers = {"Content-Encoding": "gzip", "Retry-After": "7"}
    return web.Response(body=gzip.compress(json.dumps(body).encode()), status=status, headers=headers)


TROUBLES = [
    hang_up,
    lambda _: zipped({"error": {"message": "Slow down", "code": "rate_limit_exceeded"}}, 429),
    lambda _: web.json_response({"error": {"message": "Pay", "code": "insufficient_quota"}}, status=429),
    lambda _: web.json_response({"error": {"message": "Too long", "code": "context_length_exceeded"}}, status=400),
    lambda _: web.json_response({"error": {"message": "No", "code": "model_not_found"}}, status=404),
    lambda _: web.Response(status=401),
    lambda _: web.Response(status=504, text="<h1>Gateway</h1>"),
    lambda _: web.Response(text="<h1>Sign in</h1>"),
    lambda _: web.Response(body=b"\xff\xfe{", content_type="application/json"),
    lambda _: web.json_response([]),
    lambda _: web.json_response({"error": {"message": "In a 200"}}),
]
REPLIES = {
    "openai-chat:gpt-4o": [
        chat(content="é"),
        chat("tool_calls", tool_calls=[CALL], reasoning_content="Hm."),
        chat("guardrail_intervened", content=[{"type": "text", "text": "parts"}]),
        chat(None, tool_calls=[{**CALL, "type": None}]) | {"usage": None, "created": None},
        chat(content="\ud800"),
        {**HEAD, "choices": []},
    ],
    "openai:gpt-5.6": [RESPONSE, RESPONSE | COMPLETE],
    "anthropic:claude-haiku-4-5": [anthropic_message({"type": "text", "text": "ok"})[1]],
}


@asynccontextmanager
async def both(name, handle, **server):
    """The library's model as it comes, and as a worker has it."""
    async with RawTestServer(handle) as serving, bare_session(5) as session, concurrent_client() as http:
        options = {"base_url": str(serving.make_url("/v1")), "api_key": "k", "http_client": http, **server}
        plain, quick = (infer_model(name, lambda p: infer_provider_class(p)(**options)) for _ in "ab")
        plain.client.max_retries = quick.client.max_retries = 0
        take_shortcuts(quick, lambda: session)
        tools_are_ours.set(True)
        yield plain, quick


async def outcome(model, settings=None, parameters=None):
    try:
        reply = await model_request(model, MESSAGES, model_settings=settings, model_request_parameters=parameters)
    except Exception as error:
        return replace(classify(error, 1), message="")
    return reply.parts, reply.usage, reply.finish_reason, reply.provider_details, reply.provider_response_id


@pytest.mark.parametrize("name", REPLIES)
async def test_what_is_sent_stays_the_same(name, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org")
    tools, seen = [ToolDefinition(name=tool, parameters_json_schema=SCHEMA) for tool in ("add", "other")], []
    one, two = (ModelRequestParameters(function_tools=offered) for offered in (tools[:1], tools))
    told = replace(two, instruction_parts=[InstructionPart("Be brief.")])
    usual = {"cache": True, "extra_body": {"x": 1}, "extra_headers": {"X-Own": "1", "user-agent": "mine"}}
    calls = [(usual, one), (usual, two), (usual, two), (usual, told), ({"max_tokens": 7}, two), ({"timeout": 9}, None)]

    async def handle(request):
        headers = {key.lower(): value for key, value in request.headers.items()}
        for key in ("accept-encoding", "connection", "x-stainless-retry-count", "x-stainless-read-timeout"):
            headers.pop(key, None)
        seen.append((request.path_qs, headers, await request.json()))
        return web.json_response(REPLIES[name][0])

    async with both(name, handle) as models:
        for model in models:
            for call in calls:
                await outcome(model, *call)
    assert seen[:6] == seen[6:]
    assert [len(body.get("tools", ())) for _, _, body in seen[6:]] == [1, 2, 2, 2, 2, 0]


@pytest.mark.parametrize("name", list(REPLIES)[:2])
async def test_what_comes_back_means_the_same(name):
    async def handle(request):
        await request.read()
        by_sdk.append("x-stainless-retry-count" in request.headers)
        return answer(request) if callable(answer) else zipped(answer, 200)

    by_sdk = []
    async with both(name, handle) as (plain, quick):
        for index, answer in enumerate([*REPLIES[name], *TROUBLES]):  # noqa: B007
            assert await outcome(quick) == await outcome(plain), index
    assert by_sdk == [False, True] * (index + 1)


async def test_a_call_that_never_left_is_known_to_be_free():
    async with both("openai-chat:m", None, base_url=f"http://127.0.0.1:{free_port()}") as (_, quick):
        assert await outcome(quick) == Failure("model_unavailable", "", transient=True, maybe_billed=False)


async def test_the_key_does_not_follow_a_redirect():
    async def handle(request):
        paths.append(request.path)
        return web.Response(status=307, headers={"Location": "/elsewhere"})

    paths = []
    async with both("openai-chat:m", handle) as (_, quick):
        assert await outcome(quick) == Failure("model_rejected", "", transient=False, maybe_billed=False)
    assert paths == ["/v1/chat/completions"]


async def test_a_proxy_is_not_passed_by(monkeypatch):
    behind = f"http://127.0.0.1:{free_port()}"
    with json_server(lambda _: (200, chat(content="ok"))) as (proxy, requests):
        for name, value in {"http_proxy": proxy, "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
        async with both("openai-chat:m", None, base_url=behind) as (_, quick):
            assert (await outcome(quick))[0] == [TextPart("ok")]
    assert [request["path"] for request in requests] == [f"{behind}/chat/completions"]


@pytest.mark.parametrize("name", REPLIES)
async def test_a_key_as_it_was_saved_in_a_file_works_and_stays_secret(name, monkeypatch):
    async def handle(request):
        return web.json_response({"error": {"message": f"Refused {request.headers['Authorization']}."}}, status=401)

    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, "key-from-a-saved-file\r\n")
    async with RawTestServer(handle) as server:
        catalog = Catalog(Config(models={"m": {"model": name, "base_url": str(server.make_url(""))}}))
        with pytest.raises(ModelHTTPError) as refused:
            await model_request(catalog.get("m").model, MESSAGES)
        await catalog.close()
    assert "Refused Bearer [redacted]" in classify(refused.value, 1).message
