"""What every kind of tool provides."""

import base64
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import ValidationError
from pydantic_ai.tools import ToolDefinition

from covey.errors import ToolError, describe_problems
from covey.media import PDF, media_type_of
from covey_workers.history import Call
from covey_workers.outcomes import Failed, Parked
from covey_workers.stretch import Stretch

UNKNOWN_OUTCOME = "Its outcome is unknown: it may or may not have taken effect. Check before you repeat it."

_MAX_IMAGE_BYTES = 5_000_000


@dataclass(frozen=True)
class Result:
    content: str
    is_error: bool = False
    digest: Callable[[int], str] | None = None
    """What to show, in at most that many bytes, if the content is too large. The default is its beginning."""
    images: Sequence[tuple[str, str]] = ()
    """From `image_of`."""


Action = Callable[[], Awaitable[Result | Parked | Failed]]


class Tool(Protocol):
    definition: ToolDefinition
    full_name: str
    """Its name before any change to suit providers. Patterns match either."""
    idempotent: bool

    def timeout(self, default: float) -> float | None:
        """None for a tool that bounds its own time."""

    def prepare(self, stretch: Stretch, call: Call, arguments: dict[str, Any]) -> Action:
        """Check the arguments, with no effect. Raises `ToolError` or `ValidationError` to refuse them.

        An action that returns `Parked` or `Failed` must have had no effect that a second call would repeat.
        """


def refusal(error: ToolError | ValidationError) -> Result:
    if isinstance(error, ValidationError):
        return Result(f"Invalid arguments, so the tool did not run: {describe_problems(error.errors())}", True)
    return Result(str(error), is_error=True)


def timed_out(seconds: float, idempotent: bool) -> Result:
    return Result(f"The tool timed out after {seconds:g} s. {'' if idempotent else UNKNOWN_OUTCOME}".strip(), True)


def image_of(encoded: str) -> tuple[str, str] | None:
    """The media type and the base64 data, if providers take such an image. One that they refuse would fail the run."""
    try:
        data = base64.b64decode(encoded) if len(encoded) <= _MAX_IMAGE_BYTES else b""
    except ValueError:
        return None
    kind = media_type_of(data)
    return (kind, base64.b64encode(data).decode()) if kind and kind != PDF else None
