"""`execute_tool`. It is no tool of its own: the review puts the call inside in its place."""

from dataclasses import replace
from typing import Any

from pydantic import Field

from covey.errors import ToolError
from covey_workers.gateway.directory import revision_of
from covey_workers.gateway.tool import DESCRIBE, EXECUTE, STRING, Arguments, define
from covey_workers.history import Call
from covey_workers.tools.protocol import Tool


class _Execute(Arguments):
    name: str = Field(max_length=200)
    revision: str
    arguments: dict[str, Any] | str | None = None
    """Some providers let a model write an object with no declared properties only as text."""


DEFINITION = define(
    EXECUTE,
    f"Call a tool that {DESCRIBE} has described.",
    ["name", "revision", "arguments"],
    name=STRING,
    revision={**STRING, "description": f"From {DESCRIBE}."},
    arguments={"type": "object", "additionalProperties": True, "description": "As the tool's schema requires."},
)


def unwrap(call: Call, arguments: dict[str, Any]) -> tuple[Call, str]:
    """The call that a call of `execute_tool` stands for, under the same id, and the revision that it expects."""
    asked = _Execute.model_validate(arguments)
    return replace(call, name=asked.name, arguments=asked.arguments), asked.revision


def require_revision(tool: Tool, revision: str) -> None:
    if revision != revision_of(tool):
        raise ToolError(f"The revision is stale, so the tool did not run. Get its current schema from {DESCRIBE}.")
