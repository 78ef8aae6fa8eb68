"""Spares the model library work that it would repeat at every call. What is sent stays the same."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from pydantic_ai.models import Model, ModelRequestParameters

tools_are_ours: ContextVar[bool] = ContextVar("tools_are_ours", default=False)
"""Covey's definitions never change. Those of a user's own agent may."""


def take_shortcuts(model: Model) -> None:
    _remember_tool_schemas(model)
    client: Any = getattr(model, "client", None)
    if type(model).__name__ == "OpenAIChatModel":
        client.chat.completions.create = _unwalked(client.chat.completions.create, "messages")
    elif type(model).__name__ == "OpenAIResponsesModel":
        client.responses.create = _unwalked(client.responses.create, "input")


def _remember_tool_schemas(model: Model) -> None:
    """It rewrites each tool's schema in the provider's dialect."""
    customize = model.customize_request_parameters
    known: dict[int, tuple[Any, Any]] = {}

    def remembering(parameters: ModelRequestParameters) -> ModelRequestParameters:
        if not tools_are_ours.get():
            return customize(parameters)
        if len(known) > 20_000:
            known.clear()
        if new := [tool for tool in parameters.function_tools if id(tool) not in known]:
            done = customize(replace(parameters, function_tools=new)).function_tools
            known.update({id(tool): (tool, custom) for tool, custom in zip(new, done, strict=True)})  # It keeps its id.
        return replace(parameters, function_tools=[known[id(tool)][1] for tool in parameters.function_tools])

    model.customize_request_parameters = remembering  # type: ignore[method-assign,assignment]


def _unwalked(create: Callable[..., Awaitable[Any]], conversation: str) -> Callable[..., Awaitable[Any]]:
    """OpenAI's SDK walks every argument along its type hints, to no effect on plain data. It spares `extra_body`."""

    def shortcut(**arguments: Any) -> Awaitable[Any]:
        plain = {name: arguments[name] for name in (conversation, "tools") if isinstance(arguments.get(name), list)}
        body = {**plain, **(arguments.get("extra_body") or {})}
        return create(**{**arguments, **{name: [] for name in plain}, "extra_body": body})

    return shortcut
