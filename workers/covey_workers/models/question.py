"""What a run asks a model."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic_ai.messages import InstructionPart, ModelMessage, ModelResponse
from pydantic_ai.models import ModelRequestParameters
from pydantic_core import PydanticSerializationError

from covey.journal import ModelReplied, Step
from covey.text import scrub
from covey_workers.history import REPLY, user_message
from covey_workers.models.catalog import Endpoint
from covey_workers.models.failures import Failure
from covey_workers.stretch import Stretch

TURN = "turn"

Read = Callable[[ModelResponse, str, str | None], Step | Failure]
"""What a reply amounts to, given the model that gave it and its cost."""


@dataclass(frozen=True)
class Question:
    purpose: str
    model: str
    messages: Sequence[ModelMessage]
    parameters: ModelRequestParameters
    read: Read
    max_output: int
    measured: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    searches: int = 0
    own: "OwnCall | None" = None


class OwnCall(NamedTuple):
    """A request that the user's pydantic-ai agent has put together, and that goes out as it is."""

    settings: Mapping[str, Any]
    endpoint: Endpoint | None
    """Its own model, if it has not been given one of `covey.toml`."""
    can_park: bool


def next_turn(stretch: Stretch, parameters: ModelRequestParameters) -> Question:
    agent, history = stretch.agent, stretch.history

    def read(reply: ModelResponse, model: str, cost: str | None) -> Step:
        return ModelReplied(history.turn + 1, model, storable(reply), cost)

    most, model = agent.max_output_tokens, agent.model or ""
    return Question(TURN, model, history.messages, parameters, read, most, history.measured, agent.searches)


def aside(purpose: str, model: str, instructions: str, text: str, read: Read, max_output: int) -> Question:
    """One about the conversation, which is no part of it."""
    parameters = ModelRequestParameters(instruction_parts=[InstructionPart(instructions)])
    return Question(purpose, model, [user_message(text)], parameters, read, max_output)


def storable(reply: ModelResponse) -> dict[str, Any]:
    """The reply's JSON form, with call ids made unique, since a provider refuses a history that repeats one."""
    seen: set[str] = set()
    for index, call in enumerate(reply.tool_calls):
        if call.tool_call_id in seen:
            call.tool_call_id += f"_{index}"
        seen.add(call.tool_call_id)
    reply.provider_url = _without_login(reply.provider_url)
    try:
        stored: dict[str, Any] = scrub(REPLY.dump_python(reply, mode="json", exclude_none=True))
    except (PydanticSerializationError, UnicodeError):  # A lone surrogate in a key.
        mended = REPLY.validate_python(scrub(REPLY.dump_python(reply)))
        stored = REPLY.dump_python(mended, mode="json", exclude_none=True)
    return stored


def _without_login(url: str | None) -> str | None:
    return url and re.sub(r"//[^/]*@", "//", url)
