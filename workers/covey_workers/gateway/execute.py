"""`execute_tool`. It is no tool of its own: the review puts the call inside in its place."""

import asyncio
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic_ai.tools import ToolDefinition

from covey.definition import Definition
from covey.errors import ToolError
from covey.fields import ARCADE, prefix_of
from covey.redaction import redact
from covey.text import dump
from covey_workers.gateway.directory import Directory, is_forbidden, revision_of, source_of
from covey_workers.gateway.ranking import Document, Index
from covey_workers.history import Call
from covey_workers.outcomes import Failed, Parked, combined
from covey_workers.remote.catalogues import Listed, Troubled, tools_of
from covey_workers.remote.notes import recall, remember
from covey_workers.remote.policy import react, skipped
from covey_workers.remote.troubles import NeedsChoice, NeedsConsent, Trouble, Unusable
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Action, Result, Tool

from covey_workers.gateway.tool import DESCRIBE, EXECUTE, REQUIRE, SEARCH, STRING, STRINGS, Arguments, GatewayTool, Names, can_be_connected, define, unknown_tool, why_absent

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


