"""Posts requests in OpenAI's formats without its SDK, which costs more than all the rest of a model call.

pydantic-ai still writes the body, and reads the reply or the error.
"""

import json
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any
from urllib.request import getproxies

import aiohttp
import httpx2
from openai import AsyncOpenAI, BaseModel, NotGiven, Omit
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from pydantic import TypeAdapter, ValidationError
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

Create = Callable[..., Awaitable[Any]]
Session = Callable[[], aiohttp.ClientSession]

_JSON = TypeAdapter[Any](Any)


def post_directly(model: OpenAIChatModel | OpenAIResponsesModel, session: Session) -> None:
    client, base = model.client, model.client.base_url
    form: tuple[Any, str, str, type[BaseModel]] = (
        (client.chat.completions, "messages", "chat/completions", ChatCompletion)
        if isinstance(model, OpenAIChatModel)
        else (client.responses, "input", "responses", Response)
    )
    resource, conversation, path, reply = form
    resource.create = _unwalked(resource.create, conversation)
    # Other providers sign their requests, renew tokens or rewrite paths inside the SDK.
    if type(model.provider) is OpenAIProvider and not (base.query or base.userinfo or getproxies().keys() - {"no"}):
        resource.create = _posting(resource.create, client, session, f"{str(base).rstrip('/')}/{path}", reply)


def _unwalked(create: Create, conversation: str) -> Create:
    """The SDK walks every argument along its type hints, to no effect on plain data. It spares `extra_body`."""

    def shortcut(**arguments: Any) -> Awaitable[Any]:
        plain = {name: arguments[name] for name in (conversation, "tools") if isinstance(arguments.get(name), list)}
        body = {**plain, **(arguments.get("extra_body") or {})}
        return create(**{**arguments, **{name: [] for name in plain}, "extra_body": body})

    return shortcut


def _posting(by_sdk: Create, client: AsyncOpenAI, session: Session, url: str, reply: type[BaseModel]) -> Create:
    own = cache(lambda: _lowered(client.auth_headers | client.default_headers))

    async def create(**arguments: Any) -> Any:
        body = _given(arguments)
        if body.get("stream") or "timeout" in body or body.get("extra_query"):
            return await by_sdk(**arguments)
        headers, extra = _given(own() | _lowered(body.pop("extra_headers", {}))), body.pop("extra_body", None)
        sent = _JSON.dump_json(_given(body | extra) if extra else body, exclude_unset=True, by_alias=True)
        content = await _post(session(), url, headers, sent)
        try:
            return reply.model_validate_json(content)
        except ValidationError:  # Unchecked, as from the SDK. pydantic-ai knows which departures to allow.
            return reply.construct(**data) if isinstance(data := json.loads(content), dict) else data

    return create


async def _post(session: aiohttp.ClientSession, url: str, headers: dict[str, str], body: bytes) -> bytes:
    """Fails with the errors of httpx2, which pydantic-ai knows."""
    try:
        async with session.post(url, data=body, headers=headers, allow_redirects=False) as response:
            content = await response.read()
    except aiohttp.ClientError as error:
        raise httpx2.TransportError(str(error)) from error
    if response.status >= 300:
        decoded = [(name, value) for name, value in response.raw_headers if name.lower() != b"content-encoding"]
        request = httpx2.Request("POST", url)
        httpx2.Response(response.status, headers=decoded, content=content, request=request).raise_for_status()
    return content


def _lowered(headers: Mapping[str, Any]) -> dict[str, Any]:
    return {name.lower(): value for name, value in headers.items()}


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if not isinstance(value, (Omit, NotGiven))}
