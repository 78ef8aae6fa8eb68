"""Posts a request in one of OpenAI's formats without its SDK, which costs more than all the rest of a model call.

pydantic-ai still writes the body, and reads the reply or the error.
"""

from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Any

import httpx2
from openai import AsyncOpenAI, BaseModel, NotGiven, Omit
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from pydantic import TypeAdapter, ValidationError
from pydantic_ai.models import Model
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

Create = Callable[..., Awaitable[Any]]

_JSON = TypeAdapter[Any](Any)


def post_directly(model: Model, http: httpx2.AsyncClient) -> None:
    resource: Any
    if isinstance(model, OpenAIChatModel):
        resource, path, conversation, reply = (
            model.client.chat.completions,
            "chat/completions",
            "messages",
            ChatCompletion,
        )
    elif isinstance(model, OpenAIResponsesModel):
        resource, path, conversation, reply = model.client.responses, "responses", "input", Response  # type: ignore[assignment]
    else:
        return
    resource.create = _unwalked(resource.create, conversation)
    # Other providers sign their requests, renew tokens or rewrite paths inside the SDK.
    if type(model.provider) is OpenAIProvider and not model.client.base_url.query:
        resource.create = _posting(resource.create, model.client, http, path, reply)


def _unwalked(create: Create, conversation: str) -> Create:
    """The SDK walks every argument along its type hints, to no effect on plain data. It spares `extra_body`."""

    def shortcut(**arguments: Any) -> Awaitable[Any]:
        plain = {name: arguments[name] for name in (conversation, "tools") if isinstance(arguments.get(name), list)}
        body = {**plain, **(arguments.get("extra_body") or {})}
        return create(**{**arguments, **{name: [] for name in plain}, "extra_body": body})

    return shortcut


def _posting(
    by_sdk: Create, client: AsyncOpenAI, http: httpx2.AsyncClient, path: str, reply: type[BaseModel]
) -> Create:
    url = client.base_url.join(path)

    @lru_cache(16)
    def headers_with(*extra: tuple[str, Any]) -> httpx2.Headers:
        layers = (http.headers.items(), client.auth_headers.items(), client.default_headers.items(), extra)
        return httpx2.Headers(_given({name.lower(): value for layer in layers for name, value in layer}))

    async def create(**arguments: Any) -> Any:
        body = _given(arguments)
        if body.get("stream") or "timeout" in body or body.get("extra_query"):
            return await by_sdk(**arguments)
        headers, extra = headers_with(*body.pop("extra_headers", {}).items()), body.pop("extra_body", None)
        content = _JSON.dump_json(_given(body | extra) if extra else body, exclude_unset=True, by_alias=True)
        response = await http.send(httpx2.Request("POST", url, headers=headers, content=content))
        response.raise_for_status()
        try:
            return reply.model_validate_json(response.content)
        except ValidationError:  # As the SDK always does. pydantic-ai knows which departures from the format to allow.
            return reply.construct(**data) if isinstance(data := response.json(), dict) else data

    return create


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if not isinstance(value, (Omit, NotGiven))}
