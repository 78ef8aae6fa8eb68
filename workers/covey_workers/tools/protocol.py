"""What every kind of tool provides."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import ValidationError
from pydantic_ai.tools import ToolDefinition

from covey.errors import ToolError, describe_problems
from covey_workers.history import Call
from covey_workers.outcomes import Parked
from covey_workers.stretch import Stretch


@dataclass(frozen=True)
class Result:
    content: str
    is_error: bool = False
    digest: Callable[[int], str] | None = None
    """What to show, in at most that many bytes, if the content is too large. The default is its beginning."""


Action = Callable[[], Awaitable[Result | Parked]]


class Tool(Protocol):
    definition: ToolDefinition
    idempotent: bool

    def timeout(self, default: float) -> float | None:
        """None for Covey's own tools, which wait only for the store."""

    def prepare(self, stretch: Stretch, call: Call, arguments: dict[str, Any]) -> Action:
        """Check the arguments, with no effect. Raises `ToolError` or `ValidationError` to refuse them.

        An action that returns `Parked` must have had no effect that a second call would repeat.
        """


def refusal(error: ToolError | ValidationError) -> Result:
    if isinstance(error, ValidationError):
        return Result(f"Invalid arguments, so the tool did not run: {describe_problems(error.errors())}", True)
    return Result(str(error), is_error=True)
