"""Spares the model library work that it would repeat at every call. What is sent stays the same."""

from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import httpx2
from pydantic_ai.models import Model, ModelRequestParameters

tools_are_ours: ContextVar[bool] = ContextVar("tools_are_ours", default=False)
"""Covey's definitions never change. Those of a user's own agent may."""


def take_shortcuts(model: Model, http: httpx2.AsyncClient) -> None:
    _remember_tool_schemas(model)
    if type(model).__name__ in ("OpenAIChatModel", "OpenAIResponsesModel"):
        from covey_workers.models.posting import post_directly  # It imports the SDK, which is slow to load.

        post_directly(model, http)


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
