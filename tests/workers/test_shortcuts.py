import pytest
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import (
    BinaryContent,
    CachePoint,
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

from covey_workers.models.shortcuts import take_shortcuts, tools_are_ours
from tests.harness.providers import json_server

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


@pytest.mark.parametrize("name", ["openai-chat:gpt-4o", "openai:gpt-5.6", "anthropic:claude-haiku-4-5"])
async def test_what_is_sent_stays_the_same(name):
    tools = [ToolDefinition(name=tool, parameters_json_schema=SCHEMA) for tool in ("add", "other")]
    with json_server(lambda _: (400, {})) as (url, requests):
        plain, quick = (infer_model(name, lambda p: infer_provider_class(p)(base_url=url, api_key="k")) for _ in "ab")
        take_shortcuts(quick)
        tools_are_ours.set(True)
        for model in (plain, quick):
            for offered in (tools[:1], tools, []):
                options = {"model_request_parameters": ModelRequestParameters(function_tools=offered)}
                with pytest.raises(ModelHTTPError):
                    await model_request(
                        model, MESSAGES, model_settings={"cache": True, "extra_body": {"x": 1}}, **options
                    )
    assert requests[:3] == requests[3:]
    assert [len(request.get("tools", ())) for request in requests[3:]] == [1, 2, 0]
