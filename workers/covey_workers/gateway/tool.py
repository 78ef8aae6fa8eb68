"""What the gateway's tools have in common. None of them has an effect of its own."""

from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic_ai.tools import ToolDefinition

from covey.definition import Definition
from covey_workers.gateway.directory import Directory
from covey_workers.history import Call
from covey_workers.outcomes import Failed, Parked
from covey_workers.remote.catalogues import Troubled
from covey_workers.remote.policy import skipped
from covey_workers.remote.troubles import NeedsChoice, NeedsConsent, Unusable
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Action, Result

SEARCH, DESCRIBE, EXECUTE, REQUIRE = NAMES = "search_tools", "describe_tools", "execute_tool", "require_connection"

STRING = {"type": "string"}
STRINGS = {"type": "array", "items": STRING}

Names = Annotated[list[Annotated[str, Field(max_length=200)]], Field(min_length=1, max_length=20)]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")


A = TypeVar("A", bound=Arguments)


def define(name: str, description: str, required: list[str], /, **properties: Any) -> ToolDefinition:
    schema = {"type": "object", "properties": properties, "required": required}
    return ToolDefinition(name=name, description=description, parameters_json_schema=schema, strict=False)


def unknown_tool(name: str) -> str:
    return f"Unknown tool {name[:100]!r}. Find tools with {SEARCH}."


class GatewayTool(Generic[A]):
    idempotent = True
    definition: ToolDefinition
    takes: ClassVar[Any]

    def __init__(self, directory: Directory) -> None:
        self.full_name = self.definition.name
        self._directory = directory

    def timeout(self, default: float) -> None:
        """Each source bounds the time of its listing."""

    def prepare(self, stretch: Stretch, call: Call, arguments: dict[str, Any]) -> Action:
        asked = self.takes.model_validate(arguments)
        return lambda: self._run(stretch, call, asked)

    async def _run(self, stretch: Stretch, call: Call, asked: A) -> Result | Parked | Failed:
        raise NotImplementedError


def can_be_connected(stretch: Stretch, seen: Troubled | Unusable) -> bool:
    if not (isinstance(seen, Troubled) and isinstance(seen.trouble, NeedsConsent | NeedsChoice)):
        return False
    return stretch.agent.on_missing_connection != "skip" and not skipped(stretch, seen.source.name)


def why_absent(stretch: Stretch, seen: Troubled | Unusable) -> str:
    return (skipped(stretch, seen.source.name) or str(seen.trouble)) if isinstance(seen, Troubled) else str(seen)


def instructions_for(agent: Definition) -> str:
    """The same whatever is connected, so that the prompt cache holds."""
    text = f"You have more tools. Find them with {SEARCH}, read them with {DESCRIBE}, and call them with {EXECUTE}."
    sources = [*agent.sources, *agent.plugin_tools]
    more = f", and {len(sources) - 100} more" * (len(sources) > 100)
    return f"{text} Their sources include: {', '.join(sources[:100])}{more}." if sources else text
