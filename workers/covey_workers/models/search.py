"""The provider's own web search."""

from dataclasses import replace
from typing import Any

from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.native_tools import WebSearchTool

from covey.errors import ConfigError
from covey.fields import WEB_SEARCH
from covey_workers.models.catalog import Endpoint


def require_search(endpoint: Endpoint) -> None:
    if WebSearchTool not in endpoint.model.profile.get("supported_native_tools", {WebSearchTool}):
        advice = ' Use "openai:", the Responses API.' * endpoint.model_id.startswith("openai-chat:")
        raise ConfigError(f"The model {endpoint.name!r} has no {WEB_SEARCH} of its own.{advice}")


def with_search(
    searches: int, endpoint: Endpoint, parameters: ModelRequestParameters, settings: dict[str, Any]
) -> ModelRequestParameters:
    """Also adds to `settings`. Each provider has its own way to cap the searches, or none."""
    if not searches:
        return parameters
    require_search(endpoint)
    if endpoint.model_id.startswith(("openai:", "openai-responses:", "azure-responses:")):
        settings["extra_body"] = {**settings.get("extra_body", {}), "max_tool_calls": searches}
    most = searches if endpoint.model.system in ("anthropic", "openrouter") else None
    return replace(parameters, native_tools=[WebSearchTool(max_uses=most)])
