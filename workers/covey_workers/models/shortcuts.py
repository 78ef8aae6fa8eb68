"""Spares the model library work that it would repeat at every call. What is sent stays the same."""

from collections.abc import Callable
from contextvars import ContextVar
from copy import copy
from typing import TYPE_CHECKING, Any, cast

from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings

if TYPE_CHECKING:
    from aiohttp import ClientSession

tools_are_ours: ContextVar[bool] = ContextVar("tools_are_ours", default=False)
"""Covey's definitions never change. Those of a user's own agent may."""

_Asked = tuple[ModelSettings | None, ModelRequestParameters]


def take_shortcuts(model: Model, session: "Callable[[], ClientSession]") -> None:
    _remember_preparations(model)
    if type(model).__name__ in ("OpenAIChatModel", "OpenAIResponsesModel"):
        from covey_workers.models.posting import post_directly  # It imports the SDK, which is slow to load.

        post_directly(cast(Any, model), session)


def _remember_preparations(model: Model) -> None:
    """It checks the settings, and rewrites each tool's schema in the provider's dialect."""
    prepare = model.prepare_request
    known: dict[tuple[int, str], tuple[ModelRequestParameters, _Asked]] = {}

    def remembering(settings: ModelSettings | None, parameters: ModelRequestParameters) -> _Asked:
        if not (tools_are_ours.get() and parameters.function_tools):
            return prepare(settings, parameters)
        last = known.get(key := (id(parameters.function_tools), repr(settings)))
        if last is None or not (last[0] is parameters or last[0] == parameters):
            if len(known) > 1000:
                known.clear()
            last = known[key] = parameters, prepare(settings, parameters)  # The list is kept, and so is its id.
        return copy(last[1][0]), last[1][1]

    model.prepare_request = remembering  # type: ignore[method-assign,assignment]
